#pragma once

#include <array>
#include <limits>

#include "base/strided.h"
#include "kernels/quantized/quantization.h"
#include "kernels/tiles.h"

namespace serrate::kernels {

/// `quantize(clamp(function(dequantize(a), dequantize(b)), low, high))` in one pass. Each of the three conversions is
/// left out where its `Quantization` says float32.
struct ByteArithmetic {
  /// `copy` gives its first operand.
  enum class Function : uint8_t { copy, add, subtract, multiply, divide };

  Function function = Function::copy;
  std::array<Quantization, 2> operands = {};
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Quantization result = {};
  /// Whether the result is dequantised again.
  bool restores = false;

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }
  DType result_type() const { return restores ? DType::float32 : result.dtype; }

  /// All are row-major, and the operands broadcast to `out`. For `copy`, give the one operand twice.
  void operator()(const Strided& out, const Strided& a, const Strided& b) const;
  /// On this thread. The tile has the result, whose step is 1, and then the operands, whose steps are 0 or 1. An
  /// operand may be the result itself.
  void operator()(const Tile& tile) const;
};

}  // namespace serrate::kernels
