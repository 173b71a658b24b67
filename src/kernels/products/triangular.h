#pragma once

#include "base/strided.h"

namespace serrate::kernels {

/// Solves `a × out = b` in float64, for the matrices in the last two axes of row-major blocks of floats, with the axes
/// before them broadcast. It reads one triangle of `a`, and takes the diagonal as ones if `has_unit_diagonal`.
void solve_triangular(const Strided& out, const Strided& a, const Strided& b, bool is_upper, bool has_unit_diagonal);

}  // namespace serrate::kernels
