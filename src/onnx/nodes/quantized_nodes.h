#pragma once

#include "onnx/translation.h"

namespace serrate::onnx {

/// The type in which a QuantizeLinear node divides by its scale: float32, or a half float.
DType division_precision(const NodeContext& node);

}  // namespace serrate::onnx
