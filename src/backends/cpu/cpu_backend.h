#pragma once

#include <memory>

#include "backends/backend.h"

namespace serrate::backends::cpu {

/// Whether this processor multiplies bfloat16 faster than float32, or `SERRATE_EMULATE_BFLOAT16` asks for it anyway.
bool has_bfloat16();
/// Whether it multiplies int8 faster than float32.
bool has_int8();

/// `precision` is float32, bfloat16 if `has_bfloat16()`, or int8.
std::unique_ptr<Backend> make_backend(DType precision);

}  // namespace serrate::backends::cpu
