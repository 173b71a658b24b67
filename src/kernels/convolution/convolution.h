#pragma once

#include <array>
#include <cstdint>

#include "base/strided.h"
#include "kernels/intervals.h"

namespace serrate::kernels {

/// Place `i` of the result reads tap `k` of the kernel at place `i * stride + k * dilation - before` of the input. In a
/// transposed convolution the input and the result change roles.
struct ConvolutionAxis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
};

/// Fewer than three spatial axes are the last ones.
struct Convolution {
  int64_t batch = 1;
  int64_t groups = 1;
  /// In each group.
  int64_t in_channels = 1;
  int64_t out_channels = 1;
  std::array<ConvolutionAxis, 3> axes;
  bool is_transposed = false;

  bool is_depthwise() const { return groups > 1 && in_channels == 1 && out_channels == 1; }
  int64_t in_places() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t out_places() const { return axes[0].out * axes[1].out * axes[2].out; }
  int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
};

/// The `i` below `count` for which `0 <= first + i * step < length`.
Interval steps_within(int64_t first, int64_t step, int64_t count, int64_t length);

/// All are row-major floats of one type, laid out as in ONNX. A bias without data is zero.
void convolve(const Convolution& shape, const Strided& out, const Strided& x, const Strided& weights,
              const Strided& bias);

}  // namespace serrate::kernels
