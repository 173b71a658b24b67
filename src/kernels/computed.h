#pragma once

// Kernels that are written for float32 and float64 alone take the other types through these.

#include "base/memory.h"
#include "base/strided.h"

namespace serrate::kernels {

/// The narrower of float32 and float64 that holds the type's values, as far as either does.
DType computing_type(DType dtype);

/// A row-major block as another type. It is the block itself if that has the type already.
class Converted {
 public:
  /// With the block's elements.
  static Converted input(const Strided& block, DType dtype);
  /// With uninitialised ones, which `store` moves to the block.
  static Converted output(const Strided& block, DType dtype);

  const Strided& block() const { return block_; }
  /// Rounds and saturates where the block holds integers, and makes NaN 0 there.
  void store() const;

 private:
  Strided original_;
  Strided block_;
  Bytes memory_;
};

}  // namespace serrate::kernels
