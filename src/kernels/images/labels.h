#pragma once

// Volumes of labels. All blocks are row-major.

#include <array>
#include <cstddef>
#include <cstdint>

#include "serrate/dtype.h"

namespace serrate::kernels {

/// For each label but 0, sets all but its largest component to 0. A voxel has 26 neighbours, and of equally large
/// components the one that starts last stays. Labels are equal if their bits are.
void keep_largest_components(std::byte* labels, DType dtype, const std::array<int64_t, 3>& size);

/// For each of `count` voxels, the first channel with the highest score. There are 1 to 256 channels.
void strongest_channels(uint8_t* out, const float* scores, int64_t channels, int64_t count);

}  // namespace serrate::kernels
