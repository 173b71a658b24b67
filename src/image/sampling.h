#pragma once

// One scan (C, I, J, K) on another grid.

#include "image/grids.h"
#include "kernels/images/voxels.h"
#include "serrate/tensor.h"

namespace serrate::image {

/// A view whose axes are these spatial ones of the scan.
Tensor turned(const Tensor& scan, const Orientation& orientation);

/// A copy of the box from `start`, with zeros where that lies outside the scan.
Tensor boxed(const Tensor& scan, const Triple& start, const Triple& size);

/// Samples along each axis: voxel j reads at `start + step × j`.
Tensor stepped(const Tensor& scan, const Reals& start, const Reals& step, const Triple& size,
               const kernels::VoxelSampling& sampling);

/// Samples onto any grid.
Tensor sampled(const Tensor& scan, const VoxelGrid& target, const kernels::VoxelSampling& sampling);

}  // namespace serrate::image
