#include "image/margins.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "image/scans.h"

namespace serrate::image {
namespace {

constexpr size_t numbers_per_margin = 12;

MetaValue::List margins_of(const Tensor& scan) {
  const MetaValue entry = tensor::scan_entry(scan.meta(), margins_key);
  return entry.kind() == MetaValue::Kind::none ? MetaValue::List() : entry.items();
}

/// The world's coordinates of the first and the last voxel, each moved outwards by `reach` voxels.
void append_ends(MetaValue::List& numbers, const VoxelGrid& grid, double reach) {
  for (const bool is_last : {false, true}) {
    Reals index{};
    for (int axis = 0; axis < 3; ++axis) {
      index[axis] = is_last ? static_cast<double>(grid.size[axis] - 1) + reach : -reach;
    }
    const Affine there = regridded(grid.affine, index);
    numbers.insert(numbers.end(), {there[3], there[7], there[11]});
  }
}

}  // namespace

void note_margins(Tensor& result, const Tensor& scan) {
  if (!affine_of(scan) || result.numel() == 0) return;
  MetaValue::List numbers;
  append_ends(numbers, grid_of(scan), 0.5);
  append_ends(numbers, grid_of(result), 0);
  MetaValue::List margins = margins_of(scan);
  margins.emplace_back(MetaValue::Tuple{numbers});
  result.meta().put(margins_key, margins);
}

kernels::VoxelPositions plain_indices(const Triple& size) {
  kernels::VoxelPositions indices;
  for (int axis = 0; axis < 3; ++axis) {
    indices[axis].resize(size[axis]);
    std::iota(indices[axis].begin(), indices[axis].end(), 0.0);
  }
  return indices;
}

kernels::VoxelPositions indices_within_margins(const Tensor& scan, const VoxelGrid& target) {
  kernels::VoxelPositions indices = plain_indices(target.size);
  for (const MetaValue& margin : margins_of(scan)) {
    const std::vector<double> numbers = numbers_in(margin, margins_key, numbers_per_margin);
    std::array<Reals, 4> points{};
    for (size_t point = 0; point < points.size(); ++point) {
      points[point] = index_at(target.affine, {numbers[3 * point], numbers[3 * point + 1], numbers[3 * point + 2]});
    }
    for (int axis = 0; axis < 3; ++axis) {
      const auto [low, high] = std::minmax(points[0][axis], points[1][axis]);
      const auto [first, last] = std::minmax(points[2][axis], points[3][axis]);
      for (double& index : indices[axis]) {
        // A voxel that only rounding puts into the margin stays where it is.
        const double inside = std::clamp(index, first, last);
        if (index >= low && index <= high && std::abs(inside - index) > 1e-3) index = inside;
      }
    }
  }
  return indices;
}

}  // namespace serrate::image
