#pragma once

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

/// Of nothing, these give 0, NaN (integers: 0), 1, the highest value and the lowest (infinite for floats).
enum class Reduction { sum, mean, product, min, max };

/// Reduces every axis on which `out`, of the same rank as `in`, has length 1 and `in` does not.
///
/// The type of `out` is the type to compute in: the input's, or a 64-bit one. Half floats accumulate in float32 at
/// least, float sums are as accurate as pairwise ones, integers wrap, an integer mean truncates, and min and max
/// propagate NaN. The bits do not depend on the number of threads.
void reduce(Reduction reduction, const Strided& out, const Strided& in);

/// The same for each block.
void reduce(Reduction reduction, const Blocks& out, const Blocks& in);

}  // namespace serrate::kernels
