#include "tensor/geometry/merged_axes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#include "tensor/geometry/geometry.h"

namespace serrate::tensor {
namespace {

/// How one direction runs through the elements in row-major order. The length is 0 if it has no axis.
struct DirectionRun {
  int64_t length = 0;
  int64_t stride = 0;
};
using DirectionRuns = std::array<DirectionRun, 3>;

/// In the order of the axes, which is the order of the directions that `geometry_of` gives.
DirectionRuns runs_of_axes(const Structure& structure, AxisSet spatial, const Dims& shape) {
  const Dims strides = contiguous_strides(shape);
  DirectionRuns runs;
  size_t count = 0;
  for (int number = 0; number < structure.rank(); ++number) {
    if (contains(spatial, structure[number].id)) runs.at(count++) = {shape[number], strides[number]};
  }
  return runs;
}

/// Nothing if a view has moved the voxels since they were merged.
std::optional<DirectionRuns> runs_of_merged(const Structure& structure, const Geometry& geometry, const Dims& shape) {
  int64_t merged_length = 1;
  for (const int64_t length : geometry.merged) merged_length *= std::max<int64_t>(length, 1);
  DirectionRuns runs;
  int64_t next_stride = 0;
  for (size_t index = runs.size(); index-- > 0;) {
    const Geometry::Direction& direction = geometry.directions[index];
    if (direction.step != 1 || direction.origin != Placement()) return std::nullopt;
    if (direction.axis) runs[index] = runs_of_axes(structure, only(*direction.axis), shape)[0];
    if (geometry.merged[index] == 0) continue;
    const bool holds_axis = next_stride == 0;
    if (holds_axis && runs[index].length != merged_length) return std::nullopt;
    runs[index] = {geometry.merged[index], holds_axis ? runs[index].stride : next_stride};
    next_stride = runs[index].stride * runs[index].length;
  }
  return runs;
}

struct Regrouping {
  std::array<std::optional<AxisId>, 3> axes;
  std::array<int64_t, 3> merged = {};
};

/// Finds a new axis for each direction, with at most `most` directions in one axis.
std::optional<Regrouping> find_regrouping(const DirectionRuns& runs, const Dims& shape, int most) {
  const Dims strides = contiguous_strides(shape);
  Regrouping result;
  AxisSet taken = 0;
  const auto axis_for = [&](int first, int last) -> std::optional<AxisId> {
    int64_t length = 1;
    for (int index = last; index >= first; --index) {
      if (runs[index].stride != runs[last].stride * length) return std::nullopt;
      length *= runs[index].length;
    }
    for (AxisId axis = static_cast<AxisId>(shape.size()) - 1; axis >= 0; --axis) {
      if (!contains(taken, axis) && shape[axis] == length && strides[axis] == runs[last].stride) return axis;
    }
    return std::nullopt;
  };
  for (int last = static_cast<int>(runs.size()) - 1; last >= 0; --last) {
    if (runs[last].length == 0) continue;
    // The longest group comes first, so that a direction of length 1 is not mistaken for a single channel.
    int first = std::max(last + 1 - most, 0);
    while (first < last && !axis_for(first, last)) ++first;
    const std::optional<AxisId> axis = axis_for(first, last);
    if (!axis) return std::nullopt;
    taken |= only(*axis);
    result.axes[last] = axis;
    for (int index = first; first < last && index <= last; ++index) result.merged[index] = runs[index].length;
    last = first;
  }
  return result;
}

}  // namespace

std::optional<Geometry> regrouped_geometry(const Layout& source, const Dims& old_shape, const Dims& shape) {
  const Geometry& old = *source.metadata.geometry();
  const std::optional<DirectionRuns> runs = old.is_merged()
                                                ? runs_of_merged(source.structure, old, old_shape)
                                                : runs_of_axes(source.structure, old.spatial_axes(), old_shape);
  if (!runs) return std::nullopt;
  std::optional<Regrouping> regrouping = old.is_merged() ? find_regrouping(*runs, shape, 1) : std::nullopt;
  if (!regrouping) regrouping = find_regrouping(*runs, shape, static_cast<int>(runs->size()));
  if (!regrouping) return std::nullopt;

  Geometry geometry = old;
  if (!old.is_merged()) {
    // Earlier slices and flips go into the matrices, so that a later one shows in the directions.
    const std::optional<Grid> grid = grid_of(source.structure, source.metadata);
    if (!grid) return std::nullopt;
    if (Geometry plain = geometry_of(source.structure, *grid); plain != old) geometry = std::move(plain);
  }
  for (size_t index = 0; index < runs->size(); ++index) geometry.directions[index].axis = regrouping->axes[index];
  geometry.merged = regrouping->merged;
  return geometry;
}

bool are_same_merged_grids(const Structure& structure, const Geometry& a, const Geometry& b) {
  if (!a.is_merged() || a.merged != b.merged || a.directions != b.directions) return false;
  const AxisSet axes = column_axes(structure, a.placement.axes | b.placement.axes);
  const std::vector<Affine> ours = read_affines(structure, axes, {{}, a.affines, a.placement});
  const std::vector<Affine> theirs = read_affines(structure, axes, {{}, b.affines, b.placement});
  return std::ranges::equal(ours, theirs, [](const Affine& one, const Affine& other) {
    return std::isnan(one[0]) == std::isnan(other[0]) && !are_different_grids(one, other, 3);
  });
}

}  // namespace serrate::tensor
