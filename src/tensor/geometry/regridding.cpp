#include "tensor/geometry/regridding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <vector>

#include "base/fail.h"

namespace serrate::tensor {

using PathSteps = std::array<GridPath::Axis, 3>;

struct GridHistory {
  /// The affines that the path is relative to, in the rows of `Geometry::placement`.
  std::shared_ptr<const Column> first;
  /// The geometry's own affines. If it has any others by now, they were assigned, and the history does not count.
  std::shared_ptr<const Column> last;
  /// It has an axis for each of the geometry's directions.
  GridPath path;
  /// Where the path ends among the voxels of `last`. Views may have moved the geometry on from there.
  PathSteps end = {};
};

namespace {

/// A geometry taken apart. Its `affines` are those that `path` is relative to, and its directions only name axes.
struct PathGeometry {
  Geometry first;
  GridPath path;
};

const GridHistory* history_of(const Geometry& geometry) {
  return geometry.history && geometry.history->last == geometry.affines ? geometry.history.get() : nullptr;
}

int number_of_axis(const Structure& structure, AxisId axis) {
  return static_cast<int>(std::ranges::find(structure, axis, &Axis::id) - structure.begin());
}

bool has_one_origin(const Geometry& geometry) {
  return std::ranges::all_of(geometry.directions,
                             [](const auto& direction) { return direction.origin.row.is_constant(); });
}

/// Which voxels of its affines a geometry shows, relative to the voxels `from`.
PathSteps viewed_voxels(const Structure& structure, const Geometry& geometry, const PathSteps& from = {}) {
  PathSteps steps;
  for (size_t k = 0; k < steps.size(); ++k) {
    const auto& [axis, step, origin] = geometry.directions[k];
    const AxisMap& base = from[k].map;
    const auto start = static_cast<double>(origin.row.constant());
    steps[k] = {{(start - base.start) / base.step, static_cast<double>(step) / base.step}, 1};
    if (!axis) continue;
    steps[k].length =
        geometry.merged[k] > 0 ? geometry.merged[k] : structure[number_of_axis(structure, *axis)].length.constant();
  }
  return steps;
}

std::optional<PathGeometry> path_of(const Layout& layout) {
  if (layout.metadata.geometry() == nullptr) return std::nullopt;
  Geometry geometry = *layout.metadata.geometry();
  if (!has_one_origin(geometry)) {
    const std::optional<Grid> grid = grid_of(layout.structure, layout.metadata);
    if (!grid) return std::nullopt;
    geometry = geometry_of(layout.structure, *grid);
  }
  const GridHistory* history = history_of(geometry);
  const PathSteps view = viewed_voxels(layout.structure, geometry, history != nullptr ? history->end : PathSteps());
  GridPath path = history != nullptr ? history->path.then(view) : GridPath(view);
  if (history != nullptr) geometry.affines = history->first;
  return PathGeometry{std::move(geometry), std::move(path)};
}

std::vector<Affine> affines_of(const Structure& structure, const Geometry& geometry) {
  return read_affines(structure, geometry.placement.axes, {{}, geometry.affines, geometry.placement});
}

/// Maps the matrices in the rows where they lie, so that no position has to look up its own.
std::shared_ptr<const Column> mapped_column(const Column& affines, const GridPath& path) {
  Dims rows(affines.size());
  std::iota(rows.begin(), rows.end(), 0);
  if (std::optional<MetaValue::Array> all = affines.numbers(rows)) {
    for (const int64_t row : rows) {
      Affine affine;
      std::memcpy(affine.data(), &all->bytes[row * sizeof(Affine)], sizeof(Affine));
      std::memcpy(&all->bytes[row * sizeof(Affine)], regridded(affine, path).data(), sizeof(Affine));
    }
    return std::make_shared<const Column>(*all, 1);
  }
  // Some samples have no geometry.
  std::vector<Affine> mapped;
  for (const int64_t row : rows) mapped.push_back(regridded(affine_at(affines, row), path));
  return affine_entry(Structure(Dims{affines.size()}), only(0), mapped).column;
}

/// The reverse of `path_of`. A disputed grid still has its matrices here.
Geometry geometry_at(const Structure& structure, Geometry geometry, const GridPath& path) {
  for (Geometry::Direction& direction : geometry.directions) direction = {direction.axis};
  geometry.history = nullptr;
  const auto is_unmoved = [](const GridPath::Axis& axis) { return axis.map.is_identity(); };
  const bool has_first_affines =
      path.agreement() == GridPath::Agreement::exact && std::ranges::all_of(path.axes(), is_unmoved);
  if (has_first_affines && path.is_first()) return geometry;
  if (geometry.affines->size() > structure.count(geometry.placement.axes)) {
    // One sample of a large batch must not cost as much as the batch.
    Entry used = affine_entry(structure, geometry.placement.axes, affines_of(structure, geometry));
    geometry.affines = std::move(used.column);
    geometry.placement = std::move(used.placement);
  }
  std::shared_ptr<const Column> last = has_first_affines ? geometry.affines : mapped_column(*geometry.affines, path);
  geometry.history = std::make_shared<const GridHistory>(GridHistory{geometry.affines, last, path});
  geometry.affines = std::move(last);
  return geometry;
}

/// A disputed grid shows no affine. It keeps its history, with which a later layer may find it again.
Geometry hidden_if_disputed(Geometry geometry) {
  const GridHistory* history = history_of(geometry);
  if (history == nullptr || history->path.agreement() == GridPath::Agreement::exact) return geometry;
  geometry.affines = std::make_shared<const Column>();
  geometry.history = std::make_shared<const GridHistory>(GridHistory{history->first, geometry.affines, history->path});
  return geometry;
}

std::optional<Geometry> geometry_after(const Layout& source, const PathSteps& steps) {
  std::optional<PathGeometry> found = source.metadata.geometry()->is_merged() ? std::nullopt : path_of(source);
  if (!found) return std::nullopt;
  return hidden_if_disputed(geometry_at(source.structure, std::move(found->first), found->path.then(steps)));
}

/// Whether two operands have the same spatial axes when broadcast, and paths from the same affines.
bool start_alike(const Layout& a, const PathGeometry& own, const Layout& b, const PathGeometry& other) {
  const auto from_end = [](const Layout& layout, const Geometry::Direction& direction) {
    return direction.axis ? layout.structure.rank() - number_of_axis(layout.structure, *direction.axis) : 0;
  };
  for (size_t k = 0; k < own.first.directions.size(); ++k) {
    if (from_end(a, own.first.directions[k]) != from_end(b, other.first.directions[k])) return false;
    if (own.path.axes()[k].length != other.path.axes()[k].length) return false;
  }
  const Placement& rows = own.first.placement;
  const Placement& other_rows = other.first.placement;
  if (a.structure.rank() != b.structure.rank() && (rows.axes | other_rows.axes) != 0) return false;
  if (a.structure.numbers(rows.axes) != b.structure.numbers(other_rows.axes) || own.first.merged != other.first.merged)
    return false;
  const std::vector<Affine> affines = affines_of(a.structure, own.first);
  const std::vector<Affine> others = affines_of(b.structure, other.first);
  // Samples without geometry hold NaN.
  return std::ranges::equal(std::as_bytes(std::span(affines)), std::as_bytes(std::span(others)));
}

/// Samples side by side each keep a grid of their own. Axis 0 counts samples if another is left for the channels.
bool counts_samples(const Layout& layout, int axis) {
  const Geometry* geometry = layout.metadata.geometry();
  if (geometry == nullptr) return false;
  const Structure& structure = layout.structure;
  const int number = normalize_axis(axis, structure.rank());
  return contains(geometry->batch_axes(), structure[number].id) ||
         (number == 0 && structure.rank() - std::popcount(geometry->spatial_axes()) > 1);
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
  const Geometry* geometry = source.metadata.geometry();
  const AxisSet spatial = geometry != nullptr ? geometry->spatial_axes() : 0;
  Structure structure;
  structure.reserve(shape.size());
  AxisSet changed = mixed;
  AxisSet broken = mixed;
  PathSteps steps;
  steps.fill({{}, 1});
  bool stays = true;
  for (int number = 0; number < old.rank(); ++number) {
    const AxisId id = old[number].id;
    const std::optional<AxisMap> map = number < first_mapped ? std::nullopt : maps[number - first_mapped];
    structure.push_back({id, shape[number]});
    if (map || old[number].length != shape[number]) changed |= only(id);
    if (!map || !contains(spatial, id)) broken |= changed & only(id);
    for (size_t k = 0; contains(spatial, id) && k < steps.size(); ++k) {
      if (geometry->directions[k].axis != id) continue;
      steps[k] = {map.value_or(AxisMap()), shape[number]};
      stays = stays && steps[k].map.is_identity() && old[number].length == shape[number];
    }
  }

  Metadata metadata = source.metadata.without_axes(old, changed);
  if (geometry != nullptr && ((spatial | geometry->batch_axes()) & broken) == 0) {
    metadata.set_geometry(stays ? *geometry : geometry_after(source, steps));
  }
  return {std::move(structure), 0, std::move(metadata)};
}

void follow_slice(const Layout& source, Layout& result) {
  const Geometry* before = source.metadata.geometry();
  const Geometry* after = result.metadata.geometry();
  if (before == nullptr || after == nullptr || after->affines != before->affines) return;
  const bool has_history = history_of(*before) != nullptr;
  const auto has_same_step = [](const auto& a, const auto& b) { return std::abs(a.step) == std::abs(b.step); };
  // A crop or a flip of a first grid is a first grid, so there is nothing to remember.
  if (!has_history && std::ranges::equal(before->directions, after->directions, has_same_step)) return;
  if (!has_one_origin(*before) || !has_one_origin(*after)) return;
  const PathSteps shown = viewed_voxels(source.structure, *before);
  if (!has_history) {
    Geometry geometry = *after;
    geometry.history =
        std::make_shared<const GridHistory>(GridHistory{after->affines, after->affines, GridPath(shown), shown});
    return result.metadata.set_geometry(std::move(geometry));
  }
  const std::optional<PathGeometry> found = path_of(source);
  if (!found) return;
  const GridPath path = found->path.then(viewed_voxels(result.structure, *after, shown));
  if (path == found->path) return;
  Geometry first = *after;
  first.affines = found->first.affines;
  result.metadata.set_geometry(hidden_if_disputed(geometry_at(result.structure, std::move(first), path)));
}

Layout with_joined_paths(std::span<const Layout> given, FunctionRef<Layout(std::span<const Layout>)> rule,
                         std::optional<int> axis) {
  const Geometry* one = nullptr;
  const auto is_the_one = [&](const Layout& operand) {
    const Geometry* own = operand.metadata.geometry();
    if (own == nullptr) return true;
    if (one == nullptr) one = own;
    // A disputed grid has no affines, and the rule would drop it.
    return own->affines->size() > 0 && *one == *own;
  };
  const auto has_samples_there = [&](const Layout& operand) { return axis && counts_samples(operand, *axis); };
  if (std::ranges::all_of(given, is_the_one) || std::ranges::any_of(given, has_samples_there)) return rule(given);
  std::vector<Layout> operands(given.begin(), given.end());
  // One operand of each group keeps the joined path. The tensor's own rule then compares the groups' affines.
  std::vector<std::pair<Layout*, PathGeometry>> groups;
  for (Layout& operand : operands) {
    std::optional<PathGeometry> own = path_of(operand);
    if (!own) continue;
    const auto takes_it = [&](auto& group) {
      auto& [layout, found] = group;
      if (!start_alike(*layout, found, operand, *own)) return false;
      const GridPath joined = found.path.joined(own->path);
      if (joined.agreement() != GridPath::Agreement::clash) found.path = joined;
      return joined.agreement() != GridPath::Agreement::clash;
    };
    if (std::ranges::any_of(groups, takes_it)) {
      operand.metadata.set_geometry(std::nullopt);
    } else {
      groups.emplace_back(&operand, std::move(*own));
    }
  }
  for (auto& [layout, found] : groups)
    layout->metadata.set_geometry(geometry_at(layout->structure, found.first, found.path));
  Layout result = rule(operands);
  if (const Geometry* geometry = result.metadata.geometry())
    result.metadata.set_geometry(hidden_if_disputed(*geometry));
  return result;
}

}  // namespace serrate::tensor
