#pragma once

// Sampling volumes (C, I, J, K) on other grids. Sources may have any type and any strides, and results are row-major.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "kernels/strided.h"

namespace serrate::kernels {

/// Where one output reads along one axis: at `index`, and by `weight` at the next one.
struct VoxelTap {
  static constexpr int64_t outside = -1;

  int64_t index = 0;
  float weight = 0;
};
using VoxelTaps = std::array<std::vector<VoxelTap>, 3>;

struct VoxelSampling {
  /// Keeps the type, and rounds a tie to the even index. Otherwise it is linear, and gives float32.
  bool nearest = false;
  /// Positions more than half a voxel past the edge read nothing, rather than the edge.
  bool bounded = false;
  /// What linear sampling gives there. Nearest gives 0.
  float fill = 0;

  /// The axis is not empty.
  VoxelTap tap(double position, int64_t length) const {
    // A size counts as a tie within 1e-3, which can leave the last voxel that much further out.
    constexpr double reach = 0.5 + 2e-3;
    constexpr double rounding = 1e-9;
    const auto last = static_cast<double>(length - 1);
    if (bounded && !(position >= -reach && position <= last + reach)) return {VoxelTap::outside};
    position = position > 0 ? std::min(position, last) : 0;
    const auto index = std::min(static_cast<int64_t>(position + rounding), length - 1);
    const double part = position - static_cast<double>(index);
    if (!nearest) return {index, part > rounding ? static_cast<float>(part) : 0};
    const bool goes_up = std::abs(part - 0.5) <= rounding ? index % 2 == 1 : part > 0.5;
    return {index + (goes_up ? 1 : 0)};
  }
};

/// For grids whose axes run alike. The taps' counts are the result's lengths.
void sample_voxels(std::byte* out, const Strided& in, const VoxelTaps& taps, const VoxelSampling& sampling);

/// For any others: voxel (i, j, k) of the result reads at `matrix × (i, j, k, 1)`, in rows of four.
void warp_voxels(std::byte* out, const std::array<int64_t, 3>& size, const Strided& in,
                 const std::array<double, 16>& matrix, const VoxelSampling& sampling);

}  // namespace serrate::kernels
