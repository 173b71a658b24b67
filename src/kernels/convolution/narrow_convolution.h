#pragma once

// Convolution to a few channels, which would leave most lanes idle if they lay along the channels.

#include <span>

#include "kernels/convolution/convolution.h"
#include "kernels/epilogue.h"
#include "kernels/spare_memory.h"

namespace serrate::kernels {

/// Whether weights and settings of this shape are for `convolve_narrow`. Its lengths do not count.
bool is_narrow(const Convolution& shape);

struct NarrowLayer {
  Convolution shape;
  /// As in ONNX.
  const float* weights;
  const Epilogue* epilogue;
};

/// Takes the input through layers that follow one another, a plane at a time, so that of the values between them only
/// the planes that the next kernel reaches are ever held. Channels lie on axis 1, and the residual is the last layer's.
/// Only the last layer may have a curve.
void convolve_narrow(std::span<const NarrowLayer> layers, const LayerData& data, SpareMemory& spare);

}  // namespace serrate::kernels
