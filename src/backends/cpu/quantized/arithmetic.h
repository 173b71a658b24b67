#pragma once

#include <string>

#include "kernels/quantized/byte_arithmetic.h"
#include "passes/pattern.h"

namespace serrate::backends::cpu {

/// What an `arithmetic` node computes. Null for any other node, and for none.
const kernels::ByteArithmetic* arithmetic_of(const graph::Node* node);

/// As in "add+clip[0, 6]+quantize".
std::string arithmetic_text(const kernels::ByteArithmetic& arithmetic);

}  // namespace serrate::backends::cpu
