#pragma once

// Kernels whose results follow from positions. All blocks are row-major.

#include "base/strided.h"

namespace serrate::kernels {

/// `out[k] = start + k * step`, from two single values of the same type.
void fill_range(const Strided& out, const Strided& start, const Strided& step);

/// Zeroes what lies below (if `upper`) or above that diagonal of the matrices in (count, rows, columns).
void keep_triangle(const Strided& out, int64_t diagonal, bool upper);

}  // namespace serrate::kernels
