#pragma once

#include "kernels/blocks.h"

namespace serrate::kernels {

/// The logarithm of the running sum of exponentials along lines of floats, accumulated in float64 without overflow.
void log_cumsum_exp(const Blocks& out, const Blocks& x);

}  // namespace serrate::kernels
