#pragma once

#include "base/narrow_types.h"
#include "base/strided.h"

namespace serrate::kernels {

struct NarrowCast {
  const NarrowType* type;
  bool saturates;
  NarrowType::Rounding rounding;
  /// Whether a NaN that `value_of` has made gets its own code back.
  bool keeps_bits;
};

/// Writes the code of each element of row-major float32 or float64.
void encode_narrow(uint8_t* out, const Strided& x, const NarrowCast& cast);

}  // namespace serrate::kernels
