#include "tensor/geometry/regridding.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fail.h"

namespace serrate::tensor {
namespace {

/// Maps the stored matrices as they lie, so that no position has to look up its own. There is nothing if a view has
/// moved the voxels or left matrices unused, or if a sample has none.
std::optional<Geometry> with_mapped_column(const Structure& structure, const Geometry& geometry,
                                           std::span<const AxisMap> maps) {
  Geometry result = geometry_of(structure, {{{}, geometry.affines, geometry.placement}, geometry.spatial_axes()});
  if (result != geometry || geometry.affines->size() > structure.count(geometry.placement.axes)) return std::nullopt;
  Dims rows(geometry.affines->size());
  std::iota(rows.begin(), rows.end(), 0);
  std::optional<MetaValue::Array> all = geometry.affines->numbers(rows);
  if (!all) return std::nullopt;
  for (const int64_t row : rows) {
    Affine affine;
    std::memcpy(affine.data(), &all->bytes[row * sizeof(Affine)], sizeof(Affine));
    std::memcpy(&all->bytes[row * sizeof(Affine)], regridded(affine, maps).data(), sizeof(Affine));
  }
  result.affines = std::make_shared<const Column>(*all, 1);
  return result;
}

std::optional<Geometry> mapped_geometry(const Layout& source, std::span<const AxisMap> maps) {
  const Structure& structure = source.structure;
  const Geometry& geometry = *source.metadata.geometry();
  if (std::all_of(maps.begin(), maps.end(), [](const AxisMap& map) { return map.is_identity(); })) return geometry;
  if (std::optional<Geometry> quick = with_mapped_column(structure, geometry, maps)) return quick;
  const std::optional<Grid> grid = grid_of(structure, source.metadata);
  if (!grid) return std::nullopt;
  const AxisSet samples = grid->affines.placement.axes;
  std::vector<Affine> affines = read_affines(structure, samples, grid->affines);
  for (Affine& affine : affines) affine = regridded(affine, maps);
  return geometry_of(structure, {affine_entry(structure, samples, affines), grid->spatial_axes});
}

}  // namespace

Affine regridded(Affine affine, std::span<const AxisMap> maps) {
  for (size_t column = 0; column < maps.size(); ++column) {
    for (size_t row = 0; row < 3; ++row) {
      affine[4 * row + 3] += affine.at(4 * row + column) * maps[column].start;
      // Adding 0 turns the -0 of a flip into 0.
      affine[4 * row + column] = affine[4 * row + column] * maps[column].step + 0.0;
    }
  }
  return affine;
}

Affine regridded(Affine affine, const GridPath& path) {
  std::array<AxisMap, 3> maps;
  std::ranges::transform(path.axes(), maps.begin(), &GridPath::Axis::map);
  return regridded(affine, maps);
}

Layout regridded(const Layout& source, std::span<const int64_t> shape, std::span<const std::optional<AxisMap>> maps,
                 AxisSet mixed) {
  const Structure& old = source.structure;
  const int64_t first_mapped = old.rank() - std::ssize(maps);
  if (std::ssize(shape) != old.rank() || first_mapped < 0) {
    fail(ErrorKind::value, "cannot map {} axes of shape {} to {}", maps.size(), old.text(), shape_text(shape));
  }
  const AxisSet spatial = source.metadata.geometry() != nullptr ? source.metadata.geometry()->spatial_axes() : 0;
  Structure structure;
  structure.reserve(shape.size());
  AxisSet changed = mixed;
  AxisSet broken = mixed;
  std::array<AxisMap, 3> spatial_maps;
  size_t spatial_count = 0;
  for (int number = 0; number < old.rank(); ++number) {
    const AxisId id = old[number].id;
    const std::optional<AxisMap> map = number < first_mapped ? std::nullopt : maps[number - first_mapped];
    structure.push_back({id, shape[number]});
    if (map || old[number].length != shape[number]) changed |= only(id);
    if (!map || !contains(spatial, id)) broken |= changed & only(id);
    if (contains(spatial, id)) spatial_maps.at(spatial_count++) = map.value_or(AxisMap());
  }

  Metadata metadata = source.metadata.without_axes(old, changed);
  const Geometry* geometry = source.metadata.geometry();
  if (geometry != nullptr && ((spatial | geometry->batch_axes()) & broken) == 0) {
    metadata.set_geometry(mapped_geometry(source, std::span(spatial_maps).first(spatial_count)));
  }
  return {std::move(structure), 0, std::move(metadata)};
}

}  // namespace serrate::tensor
