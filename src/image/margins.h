#pragma once

// The rim of a scan that resampling leaves without samples of its own.
//
// Twelve slices of 5 mm cover -2.5 to 57.5 mm. Resampled to 1 mm with aligned corners, the samples run from 1.8 to
// 53.2 mm, so the first slice, at 0 mm, lies two voxels outside the new grid. It was not cut off, and must not come
// back as 0, nor as whatever later padding puts there. So resampling notes both spans in the metadata, and restoring
// reads a position that lies between their ends at the outermost sample.

#include <string_view>
#include <vector>

#include "image/grids.h"
#include "kernels/images/voxels.h"
#include "serrate/tensor.h"

namespace serrate::image {

/// For each resampling four points of the world, as twelve numbers: the opposite corners of what the scan covered
/// before, and the first and the last voxel afterwards.
inline constexpr std::string_view margins_key = "resample_margins";

/// Adds to the entry of `result`, which resampling has made of `scan`.
void note_margins(Tensor& result, const Tensor& scan);

/// For each axis, the indices of the voxels of `target`, with those in a margin of `scan` moved to its inner end.
kernels::VoxelPositions indices_within_margins(const Tensor& scan, const VoxelGrid& target);

/// The same without margins: 0, 1, 2 and so on.
kernels::VoxelPositions plain_indices(const Triple& size);

}  // namespace serrate::image
