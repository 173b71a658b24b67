#pragma once

// Permutations that move an axis before its parents.

#include <span>

#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// A view in which each axis has, in each of its new rows, the positions that exist there, in order and without gaps.
/// Axes that stay in their old order before all others keep their positions.
Layout aligned_left(const Layout& source, std::span<const int> order);

/// A contiguous copy of that view.
Tensor align_left(const Tensor& x, std::span<const int> order);

}  // namespace serrate::tensor
