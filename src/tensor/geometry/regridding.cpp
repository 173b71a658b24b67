#include "tensor/geometry/regridding.h"

#include <algorithm>
#include <cmath>

#include "base/fail.h"

namespace serrate::tensor {

AxisMap window_map(int64_t kernel, int64_t stride, int64_t pad_before, int64_t dilation) {
  const double reach = static_cast<double>(dilation) * (static_cast<double>(kernel) - 1);
  return {reach / 2 - static_cast<double>(pad_before), static_cast<double>(stride)};
}

AxisMap half_pixel_map(double step) { return {(step - 1) / 2, step}; }

AxisMap corner_map(int64_t old_length, int64_t new_length) {
  // A single position has no two corners to align, and a step of 0 would be no grid.
  if (new_length <= 1) return {0, static_cast<double>(old_length)};
  if (old_length <= 1) return half_pixel_map(1 / static_cast<double>(new_length));
  return {0, static_cast<double>(old_length - 1) / static_cast<double>(new_length - 1)};
}

AxisMap floor_map(double step, int64_t new_length) {
  // Keeps a product that should be whole, such as 49 × (1 / 49), from falling short.
  constexpr double slack = 1e-9;
  double shortfall = 0;
  for (int64_t position = 0; position < new_length; ++position) {
    const double exact = static_cast<double>(position) * step;
    shortfall += std::floor(exact + slack) - exact;
  }
  return {shortfall / static_cast<double>(std::max<int64_t>(new_length, 1)), step};
}

Affine regridded(Affine affine, std::span<const AxisMap> maps) {
  for (size_t column = 0; column < maps.size(); ++column) {
    for (size_t row = 0; row < 3; ++row) {
      affine[4 * row + 3] += affine.at(4 * row + column) * maps[column].start;
      affine[4 * row + column] *= maps[column].step;
    }
  }
  return affine;
}

Layout regridded(const Layout& source, std::span<const int64_t> shape, std::span<const std::optional<AxisMap>> maps) {
  const Structure& old = source.structure;
  const int64_t first_mapped = old.rank() - std::ssize(maps);
  if (std::ssize(shape) != old.rank() || first_mapped < 0) {
    fail(ErrorKind::value, "cannot map {} axes of shape {} to {}", maps.size(), old.text(), shape_text(shape));
  }
  const AxisSet spatial = source.metadata.geometry() != nullptr ? source.metadata.geometry()->spatial_axes() : 0;
  Structure structure;
  AxisSet changed = 0;
  AxisSet broken = 0;
  std::vector<AxisMap> spatial_maps;
  for (int number = 0; number < old.rank(); ++number) {
    const AxisId id = old[number].id;
    const std::optional<AxisMap> map = number < first_mapped ? std::nullopt : maps[number - first_mapped];
    structure.push_back({id, shape[number]});
    if (map || old[number].length != shape[number]) changed |= only(id);
    if (!map || !contains(spatial, id)) broken |= changed & only(id);
    if (contains(spatial, id)) spatial_maps.push_back(map.value_or(AxisMap()));
  }

  Metadata metadata = source.metadata.without_axes(old, changed);
  const Geometry* geometry = source.metadata.geometry();
  if (geometry == nullptr || ((spatial | geometry->batch_axes()) & broken) != 0) {
    return {std::move(structure), 0, std::move(metadata)};
  }
  if (std::all_of(spatial_maps.begin(), spatial_maps.end(), [](const AxisMap& map) { return map == AxisMap(); })) {
    metadata.set_geometry(*geometry);
  } else if (const std::optional<Grid> grid = grid_of(old, source.metadata)) {
    const AxisSet samples = grid->affines.placement.axes;
    std::vector<Affine> affines = read_affines(old, samples, grid->affines);
    for (Affine& affine : affines) affine = regridded(affine, spatial_maps);
    metadata.set_geometry(geometry_of(structure, {affine_entry(structure, samples, affines), spatial}));
  }
  return {std::move(structure), 0, std::move(metadata)};
}

}  // namespace serrate::tensor
