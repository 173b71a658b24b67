#pragma once

#include "base/strided.h"

namespace serrate::kernels {

/// What lies beyond the ends of an axis, as in NumPy's `pad`.
enum class Border { constant, reflect, edge, wrap };

/// Writes `x` to `out`, `before[axis]` places along each axis, and the border around it. Both are row-major.
///
/// What falls outside `out` is cut off first, and the border continues what is left: this throws if nothing is, unless
/// the border is constant. `fill` is one element, or null for zero.
void pad(const Strided& out, const Strided& x, const Dims& before, Border border, const std::byte* fill);

}  // namespace serrate::kernels
