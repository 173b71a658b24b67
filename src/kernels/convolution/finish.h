#pragma once

#include <limits>
#include <vector>

namespace serrate::kernels {

/// What a convolution or a norm does to each result before writing it, in this order: it scales and shifts, adds a
/// residual if it has one, multiplies what is negative by a slope, and clamps. NaN stays NaN.
struct Finish {
  /// An entry for each channel.
  std::vector<float> scale;
  std::vector<float> shift;
  /// The same, or none.
  std::vector<float> slopes;
  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();

  bool clamps() const {
    return low != -std::numeric_limits<float>::infinity() || high != std::numeric_limits<float>::infinity();
  }
  bool activates() const { return clamps() || !slopes.empty(); }
};

/// The arrays of one layer. The residual is null, or lies as `out` does.
struct LayerData {
  float* out = nullptr;
  const float* x = nullptr;
  const float* residual = nullptr;
};

}  // namespace serrate::kernels
