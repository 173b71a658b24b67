#pragma once

// The elementwise functions that have vector code, on runs of float32.

#include <cstdint>

#include "kernels/elementwise/elementwise.h"

namespace serrate::kernels {

/// `x` may be `out`.
using UnaryRun = void (*)(float* out, const float* x, int64_t count);
/// A step is 1, or 0 to repeat one value. They are not both 0. `out` is floats, or bools for a comparison.
using BinaryRun = void (*)(void* out, const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t count);

/// For this processor, or null where only the plain loop exists.
UnaryRun float_run(Unary function);
BinaryRun float_run(Binary function);

}  // namespace serrate::kernels
