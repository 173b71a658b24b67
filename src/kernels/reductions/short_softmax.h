#pragma once

// The softmax of float32 lines that are too short, or too spread out, to fill vectors by themselves.

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

/// Takes rows without gaps from `begin` on, for as long as they are short. Gives the first that it has not taken.
int64_t softmax_of_short_rows(const Blocks& out, const Blocks& x, int64_t begin, int64_t end);

/// Along the middle axis of row-major (outer, length, inner).
void softmax_of_columns(float* out, const Strided& x);

}  // namespace serrate::kernels
