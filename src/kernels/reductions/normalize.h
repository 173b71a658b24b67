#pragma once

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

// All operands are floats of one type.

/// Along each line: see lines.h.
void softmax(const Blocks& out, const Blocks& x, bool logarithm);

/// Gives each row of row-major (rows, length) mean 0 and variance 1. `scale` and `shift` are null or one row each, and
/// a shift needs a scale. Unless it `centres`, the mean stays in, and the root mean square becomes 1.
void layer_norm(const Strided& out, const Strided& x, const std::byte* scale, const std::byte* shift, float epsilon,
                bool centres = true);

}  // namespace serrate::kernels
