#include "tensor/geometry/axis_map.h"

#include <algorithm>
#include <cmath>

namespace serrate::tensor {
namespace {

/// How far a product that should be whole, such as 49 × (1 / 49), may fall short.
constexpr double rounding_error = 1e-9;

}  // namespace

AxisMap kernel_map(int64_t kernel, int64_t stride, int64_t pad_before, int64_t dilation) {
  const double reach = static_cast<double>(dilation) * (static_cast<double>(kernel) - 1) / 2;
  return {reach - static_cast<double>(pad_before), static_cast<double>(stride), reach, AxisMap::Kind::kernel};
}

AxisMap half_pixel_map(double step) { return {(step - 1) / 2, step, std::abs(step - 1) / 2, AxisMap::Kind::resize}; }

AxisMap corner_map(int64_t old_length, int64_t new_length) {
  // A single voxel has no two corners to align, and a step of 0 would be no grid.
  if (new_length <= 1) return {0, static_cast<double>(old_length), 0, AxisMap::Kind::resize};
  if (old_length <= 1) return half_pixel_map(1 / static_cast<double>(new_length));
  return {0, static_cast<double>(old_length - 1) / static_cast<double>(new_length - 1), 1, AxisMap::Kind::resize};
}

AxisMap nearest_map(double step, int64_t new_length, FunctionRef<double(int64_t)> picked) {
  const double first = picked(0);
  double total = first;
  double least = first;
  double most = first;
  // The offsets repeat, so their mean is taken over one period. It is then the same for a tile as for the whole.
  int64_t count = 1;
  for (; count < new_length; ++count) {
    const double offset = picked(count) - static_cast<double>(count) * step;
    if (std::abs(offset - first) < rounding_error) break;
    total += offset;
    least = std::min(least, offset);
    most = std::max(most, offset);
  }
  const double start = total / static_cast<double>(count);
  return {start, step, std::max(most - start, start - least), AxisMap::Kind::resize};
}

AxisMap floor_map(double step, int64_t new_length) {
  return nearest_map(step, new_length,
                     [&](int64_t voxel) { return std::floor(static_cast<double>(voxel) * step + rounding_error); });
}

bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6; }

}  // namespace serrate::tensor
