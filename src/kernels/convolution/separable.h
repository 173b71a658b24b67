#pragma once

// A depthwise convolution of images, with a pointwise one before it, after it or both. The values between them are
// the widest in such networks, and take longer to move than to compute. So each thread takes a band of rows through
// all the layers, and those values stay in its own cache.

#include <span>

#include "kernels/convolution/filters.h"

namespace serrate::kernels {

struct SeparableLayer {
  Convolution shape;
  const Filters* filters;
  const Epilogue* epilogue;
};

/// The channels lie last, and the residual is the last layer's. The bits are those that the layers give one by one.
void convolve_separable(std::span<const SeparableLayer> layers, const LayerData& data);

}  // namespace serrate::kernels
