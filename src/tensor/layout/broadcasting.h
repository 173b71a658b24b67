#pragma once

// Several operands on one structure, aligned at their last axes. Nothing here needs storage.

#include <span>
#include <vector>

#include "tensor/layout/layout.h"

namespace serrate::tensor {

struct Broadcast {
  /// Contiguous, with the operands' joined metadata and geometry.
  Layout layout;
  /// Where each operand has its element for each position of `layout.structure`.
  std::vector<Formula> offsets;
};

/// Each row of length 1 repeats to fit the others. Throws an `ErrorKind::value` where other lengths differ, and for
/// operands on different grids unless told to forget those. Operands that share a contiguous structure take no time in
/// proportion to its rows.
Broadcast broadcast(std::span<const Layout* const> operands, GridClash on_clash = GridClash::refuse);

/// A view of `source` on exactly the axes of `target`. Throws an `ErrorKind::value` if it does not fit.
Layout stretched(const Layout& source, const Structure& target);

}  // namespace serrate::tensor
