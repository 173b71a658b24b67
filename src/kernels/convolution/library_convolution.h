#pragma once

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// `convolve` through oneDNN. Returns false, with nothing written, for a shape that it does not take or that is too
/// small to repay a primitive.
bool convolve_in_library(const Convolution& shape, float* out, const float* x, const float* weights, const float* bias);

}  // namespace serrate::kernels
