#pragma once

#include <utility>

#include "base/strided.h"

namespace serrate::kernels {

// Scales are float32, and zero points have the type of the integers. Both broadcast to the data.

/// `round(x / scale) + zero` for float32, with ties to even, held within the 8 or 16 bits of `out`. NaN gives the
/// lowest value. The quotient is first rounded to `precision`, if that is a half float.
void quantize(const Strided& out, const Strided& x, const Strided& scale, const Strided& zero, DType precision);

/// `(x - zero) * scale` as float32, for integers of up to 32 bits.
void dequantize(const Strided& out, const Strided& x, const Strided& scale, const Strided& zero);

/// Writes the one scale and uint8 zero point that cover 0 and all of row-major float32 `x`, NaN aside.
void fit_quantization(const Strided& scale, const Strided& zero, const Strided& x);
/// Fits and quantises a short run on one thread. Gives the scale and the zero point.
std::pair<float, uint8_t> quantize_by_range(uint8_t* out, const float* x, int64_t count);

}  // namespace serrate::kernels
