#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "base/function_ref.h"
#include "base/strided.h"

namespace serrate::kernels {

/// A number for each block: `values[block]`, or `constant + step * block` if there are no values.
struct PerBlock {
  int64_t constant = 0;
  std::shared_ptr<const int64_t> values;
  /// Only offsets have one.
  int64_t step = 0;

  int64_t operator[](int64_t block) const { return values ? values.get()[block] : constant + step * block; }
};

/// A ragged tensor as kernels see it: rectangular blocks of one rank, each with its own lengths and strides.
struct Blocks {
  struct Axis {
    PerBlock length;
    PerBlock stride;
  };

  std::byte* data = nullptr;
  DType dtype = DType::float32;
  int64_t count = 0;
  /// Where each block starts, in elements from `data`. It means nothing for an empty block.
  PerBlock offset;
  std::vector<Axis> axes;

  Strided operator[](int64_t block) const;
  int64_t element_count(int64_t block) const {
    int64_t product = 1;
    for (const Axis& axis : axes) product *= axis.length[block];
    return product;
  }
};

/// Calls `body(begin, end)` on ranges of blocks. Many small blocks share the threads; a few large ones come in turn,
/// so that each can use them all.
void for_block_ranges(const Blocks& blocks, FunctionRef<void(int64_t, int64_t)> body);

}  // namespace serrate::kernels
