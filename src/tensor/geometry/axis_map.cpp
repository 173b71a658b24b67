#include "tensor/geometry/axis_map.h"

#include <cmath>

namespace serrate::tensor {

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

AxisMap floor_map(double step, int64_t new_length) {
  // Keeps a product that should be whole, such as 49 × (1 / 49), from falling short.
  constexpr double rounding = 1e-9;
  // The errors repeat from the next voxel that is copied exactly, so their mean is taken up to there.
  double total = 0;
  int64_t count = 1;
  for (; count < new_length; ++count) {
    const double exact = static_cast<double>(count) * step;
    const double error = std::floor(exact + rounding) - exact;
    if (error > -rounding) break;
    total += error;
  }
  return {total / static_cast<double>(count), step, 0.5, AxisMap::Kind::resize};
}

bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6; }

}  // namespace serrate::tensor
