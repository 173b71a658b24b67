#pragma once

// One scan (C, I, J, K) on another grid.

#include "image/grids.h"
#include "kernels/images/voxels.h"
#include "serrate/tensor.h"

namespace serrate::image {

/// A view whose axes are these spatial ones of the scan.
Tensor turned(const Tensor& scan, const Orientation& orientation);

/// Samples onto any grid. The margins that resampling left count as part of the scan (image/margins.h).
Tensor sampled(const Tensor& scan, const VoxelGrid& target, const kernels::VoxelSampling& sampling);

}  // namespace serrate::image
