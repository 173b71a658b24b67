#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace serrate {

/// What a product, a convolution or a norm does to each result before it leaves the cache. The steps come in this
/// order, and NaN stays NaN through all of them:
///
///     y = sum * scale[channel] + shift[channel] + residual
///     y = y < 0 ? y * slopes[channel] : y
///     y = curve(clamp(y, low, high))
///
/// So a bias is a `shift`, a batch norm is a `scale` and a `shift`, and ReLU is `low = 0`. The residual differs from
/// call to call, so it is an operand and not kept here.
struct Epilogue {
  enum class Curve : uint8_t { none, gelu, gelu_tanh, tanh, sigmoid, swish, hard_swish };

  /// An entry for each channel. Convolutions and norms have both. A product has no scale, and may have no shift.
  std::vector<float> scale;
  std::vector<float> shift;
  /// An entry for each channel, or none.
  std::vector<float> slopes;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
  Curve curve = Curve::none;

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }
  bool is_relu() const { return low == 0 && high == std::numeric_limits<float>::infinity(); }
  bool activates() const { return clamps() || !slopes.empty() || curve != Curve::none; }
};

}  // namespace serrate
