#pragma once

#include "kernels/reductions/lines.h"
#include "ops/operator.h"

namespace serrate::ops {

/// The block from `start` along an axis, with another shape.
inline Strided part_of(Strided block, size_t axis, int64_t start, const Dims& shape) {
  if (element_count(shape) > 0) block.data += start * block.strides[axis] * itemsize(block.dtype);
  block.shape = shape;
  return block;
}

/// The lines along the axes `first..last`.
inline kernels::Blocks lines_along(const Strided& block, size_t first, size_t last) {
  return kernels::middle_lines(around_axes(block, first, last));
}

}  // namespace serrate::ops
