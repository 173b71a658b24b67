#pragma once

#include <cstdint>

#include "serrate/dtype.h"

namespace serrate::kernels {

// Vectorised conversions of runs without gaps. They round as the types' own constructors do.
void convert_half_run(float* out, const Float16* in, int64_t count);
void convert_half_run(float* out, const BFloat16* in, int64_t count);
void convert_half_run(Float16* out, const float* in, int64_t count);
void convert_half_run(BFloat16* out, const float* in, int64_t count);

}  // namespace serrate::kernels
