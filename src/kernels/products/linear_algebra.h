#pragma once

// Factorisations of the matrices in the last two axes of row-major blocks of floats. They compute in float64.

#include "base/strided.h"

namespace serrate::kernels {

void determinant(const Strided& out, const Strided& x);

/// Throws an `ErrorKind::value` for a singular matrix.
void inverse(const Strided& out, const Strided& x);

/// `x = q r`. The shape of `q` says whether it is complete.
void qr(const Strided& q, const Strided& r, const Strided& x);

/// `x = u diag(s) vt`, with `s` falling. The shapes of `u` and `vt` say whether they are complete. Throws an
/// `ErrorKind::value` for a matrix that is not finite.
void svd(const Strided& u, const Strided& s, const Strided& vt, const Strided& x);

}  // namespace serrate::kernels
