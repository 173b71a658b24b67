#pragma once

#include "serrate/model.h"

namespace serrate::job {

/// Gives `x` the type of a model's input if every value stays what it is, apart from rounding one float to another.
/// Throws an `ErrorKind::value` if not. Only float64, which is NumPy's default type, may become integers.
Tensor convert_safely(const Tensor& x, const ValueInfo& input);

}  // namespace serrate::job
