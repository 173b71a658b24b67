#pragma once

#include "base/strided.h"

namespace serrate::kernels {

/// Which elements of a head are rotated together.
enum class Pairing {
  /// Element `k` with element `k + pairs`.
  halves,
  neighbours,
  /// As `halves`, but each element has a cosine and a sine of its own. PyTorch's models give their angles in this way.
  halves_with_own_angles,
};

/// Rotates pairs of elements in each head of `x`, which is (batch, length, heads, width), by the angles of its token.
/// `cosines` and `sines` are (batch or 1, length, angles). What follows the pairs is copied. All are row-major, and
/// float32 or float64.
void rotate_pairs(const Strided& out, const Strided& x, const Strided& cosines, const Strided& sines, Pairing pairing);

}  // namespace serrate::kernels
