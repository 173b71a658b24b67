#pragma once

#include "kernels/strided.h"

namespace serrate::kernels {

/// Turns pairs of elements in each head of `x`, which is (batch, length, heads, width), by the angles of its token.
/// `cosines` and `sines` are (batch, length, pairs). A pair is two neighbours if `interleaved`, and otherwise lies
/// `pairs` apart. What follows the pairs is copied. All are row-major, and float32 or float64.
void rotate_pairs(const Strided& out, const Strided& x, const Strided& cosines, const Strided& sines, bool interleaved);

}  // namespace serrate::kernels
