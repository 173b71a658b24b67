#include "image/grids.h"

#include <Eigen/LU>
#include <Eigen/SVD>
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "tensor/geometry/regridding.h"

namespace serrate::image {
namespace {

using Matrix = Eigen::Matrix<double, 4, 4, Eigen::RowMajor>;

/// For each axis of the world, the side that it runs towards and the opposite one.
constexpr std::string_view sides = "RLAPSI";
/// The volume of a voxel with sides of 1 below which float32 cannot tell it from none.
constexpr double least_volume = 1e-6;
/// How far, in voxels, two grids may drift apart anywhere and still count as exact or as parallel. Rounding an affine
/// to float32 moves a voxel by about 1e-5.
constexpr double exact_tolerance = 1e-3;
constexpr double parallel_tolerance = 1e-4;
/// Further than any grid reaches, and still an exact integer.
constexpr double farthest_start = 0x1p52;

Matrix matrix_of(const Affine& affine) { return Eigen::Map<const Matrix>(affine.data()); }

Eigen::Matrix3d directions_of(const Affine& affine) {
  const Reals spacing = spacing_of(affine);
  return matrix_of(affine).topLeftCorner<3, 3>() * Eigen::Vector3d(spacing.data()).cwiseInverse().asDiagonal();
}

/// The source's axis for each of the target's, if none strays from it by more than `tolerance` over its extent.
std::optional<std::array<int, 3>> parallel_axes(const Affine& matrix, const Reals& extents, double tolerance) {
  std::array<int, 3> axes{};
  for (int column = 0; column < 3; ++column) {
    const Reals steps{std::abs(matrix[column]), std::abs(matrix[4 + column]), std::abs(matrix[8 + column])};
    axes[column] = static_cast<int>(std::max_element(steps.begin(), steps.end()) - steps.begin());
    const double across = steps[(axes[column] + 1) % 3] + steps[(axes[column] + 2) % 3];
    if (!(across * extents[column] <= tolerance)) return std::nullopt;
  }
  if (axes[0] == axes[1] || axes[0] == axes[2] || axes[1] == axes[2]) return std::nullopt;
  return axes;
}

}  // namespace

Reals spacing_of(const Affine& affine) {
  Reals spacing{};
  for (int axis = 0; axis < 3; ++axis) spacing[axis] = std::hypot(affine[axis], affine[4 + axis], affine[8 + axis]);
  return spacing;
}

bool is_invertible(const Affine& affine) { return std::abs(directions_of(affine).determinant()) > least_volume; }

void check_invertible(const Affine& affine) {
  if (is_invertible(affine)) return;
  fail(ErrorKind::value,
       "the affine is singular: its axes ({:g}, {:g}, {:g}), ({:g}, {:g}, {:g}) and ({:g}, {:g}, {:g}) span no volume",
       affine[0], affine[4], affine[8], affine[1], affine[5], affine[9], affine[2], affine[6], affine[10]);
}

Affine regridded(const Affine& affine, const Reals& start, const Reals& step) {
  using tensor::AxisMap;
  return tensor::regridded(
      affine, std::array{AxisMap{start[0], step[0]}, AxisMap{start[1], step[1]}, AxisMap{start[2], step[2]}});
}

Reals index_at(const Affine& affine, const Reals& point) {
  const Eigen::Vector4d index = matrix_of(affine).inverse() * Eigen::Vector4d(point[0], point[1], point[2], 1);
  return {index[0], index[1], index[2]};
}

Orientation parse_orientation(std::string_view letters) {
  Orientation orientation;
  unsigned seen = 0;
  for (size_t axis = 0; letters.size() == 3 && axis < 3; ++axis) {
    const size_t side = std::min(sides.find(letters[axis]), std::string_view("rlapsi").find(letters[axis]));
    if (side == std::string_view::npos) break;
    orientation.axes[axis] = static_cast<int>(side / 2);
    orientation.flipped[axis] = side % 2 == 1;
    seen |= 1U << side / 2;
  }
  if (seen == 0b111) return orientation;
  fail(ErrorKind::value, "expected three letters, one each of L or R, P or A, and I or S, got \"{}\"", letters);
}

std::string letters_of(const Orientation& orientation) {
  std::string letters;
  for (int axis = 0; axis < 3; ++axis)
    letters += sides[2 * orientation.axes[axis] + (orientation.flipped[axis] ? 1 : 0)];
  return letters;
}

Orientation orientation_of(const Affine& affine) {
  check_invertible(affine);
  const Eigen::JacobiSVD<Eigen::Matrix3d> parts(directions_of(affine), Eigen::ComputeFullU | Eigen::ComputeFullV);
  Eigen::Matrix3d rotation = parts.matrixU() * parts.matrixV().transpose();
  // Axes claim the nearest free axis of the world, starting with the one that is best aligned.
  const Eigen::RowVector3d closeness = rotation.cwiseAbs().colwise().maxCoeff();
  std::array<int, 3> order{0, 1, 2};
  std::stable_sort(order.begin(), order.end(), [&](int a, int b) { return closeness[a] > closeness[b]; });
  Orientation orientation;
  std::array<bool, 3> taken{};
  for (const int axis : order) {
    const auto claim = [&](int world) { return taken[world] ? -1 : std::abs(rotation(world, axis)); };
    const int world = std::max({0, 1, 2}, [&](int a, int b) { return claim(a) < claim(b); });
    taken[world] = true;
    orientation.axes[axis] = world;
    orientation.flipped[axis] = rotation(world, axis) < 0;
  }
  return orientation;
}

VoxelMap map_voxels(const VoxelGrid& target, const Affine& source) {
  check_invertible(source);
  check_invertible(target.affine);
  VoxelMap map;
  Eigen::Map<Matrix>(map.matrix.data()) = matrix_of(source).inverse() * matrix_of(target.affine);
  Reals extents{};
  for (int axis = 0; axis < 3; ++axis) extents[axis] = static_cast<double>(std::max<int64_t>(target.size[axis] - 1, 1));

  const std::optional<std::array<int, 3>> axes = parallel_axes(map.matrix, extents, exact_tolerance);
  if (!axes) return map;
  map.is_exact = true;
  for (int axis = 0; axis < 3; ++axis) {
    const double start = map.start[axis] = map.matrix[4 * (*axes)[axis] + 3];
    const double step = map.step[axis] = map.matrix[4 * (*axes)[axis] + axis];
    const double error = std::abs(start - std::round(start)) + std::abs(std::abs(step) - 1) * extents[axis];
    map.is_exact = map.is_exact && error <= exact_tolerance && std::abs(start) < farthest_start;
  }
  if (map.is_exact || parallel_axes(map.matrix, extents, parallel_tolerance)) map.axes = axes;
  for (int axis = 0; map.is_exact && axis < 3; ++axis) {
    map.start[axis] = std::round(map.start[axis]);
    map.step[axis] = std::round(map.step[axis]);
  }
  return map;
}

}  // namespace serrate::image
