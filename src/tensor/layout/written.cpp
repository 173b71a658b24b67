// What a write does to the metadata of its target.

#include <bit>

#include "tensor/geometry/geometry.h"
#include "tensor/geometry/merged_axes.h"
#include "tensor/layout/layout.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

/// The positions of the target's `axes`, in row-major order, to which an element is written whose rows clash. Both
/// formulas are over the axes of the selection.
std::vector<int64_t> clashing_positions(const Structure& target, AxisSet axes, const Selection& selection,
                                        const Formula& our_row, const Formula& their_row,
                                        FunctionRef<bool(int64_t, int64_t)> clash) {
  const Formula sample = selection.coordinates(structure_of(target, {.axes = axes}).numbering(axes));
  const Structure& structure = selection.layout.structure;
  const AxisSet outer =
      structure.closure(sample.axes() | our_row.axes() | their_row.axes()) | structure.parents(structure.ids());
  std::vector<int64_t> found;
  structure.visit(outer, [&](const Positions& positions) {
    Positions::Numbers sizes;
    Positions::Numbers samples;
    Positions::Numbers ours;
    Positions::Numbers theirs;
    structure.block_sizes(~outer, positions, sizes);
    sample.evaluate(positions, samples);
    our_row.evaluate(positions, ours);
    their_row.evaluate(positions, theirs);
    for (int64_t i = 0; i < positions.count; ++i) {
      const bool is_known = !found.empty() && found.back() == samples[i];
      if (sizes[i] > 0 && !is_known && clash(ours[i], theirs[i])) found.push_back(samples[i]);
    }
    return true;
  });
  return found;
}

/// The hidden entry that a target without the key gets. A column that is written across whole axes stays a column, so
/// that the rows of `out` still agree with those of `x` after `out[:, 1:] = x[:, :-1]`.
Entry trace_of_write(const Structure& target, const Selection& selection, Entry theirs) {
  const Structure& structure = selection.layout.structure;
  theirs.is_hidden = true;
  AxisSet axes = 0;
  for (const Axis& axis : target) {
    const Formula coordinate = selection.coordinates(Formula::coordinate(axis.id));
    if (coordinate.is_linear() && (coordinate.axes() & theirs.placement.axes) != 0) axes |= only(axis.id);
  }
  const Structure own = structure_of(target, {column_axes(target, axes)});
  if (axes == 0 || own.count(own.ids()) > structure_of(structure, theirs.placement).count(theirs.placement.axes)) {
    return fold_entries(structure, {theirs}, theirs.placement.axes)[0];
  }
  std::vector<int64_t> rows(own.count(own.ids()), no_row);
  const auto clash = [&](int64_t position, int64_t row) {
    int64_t& first = rows.at(position);
    if (row != mixed_row && !theirs.column->has(row)) return false;
    if (first == no_row) first = row;
    return !same_record(*theirs.column, first, *theirs.column, row);
  };
  const Formula position = selection.coordinates(own.numbering(own.ids()));
  for (const int64_t mixed : clashing_positions(target, own.ids(), selection, position, theirs.placement.row, clash)) {
    rows.at(mixed) = mixed_row;
  }
  return tabled_entry(std::move(theirs), own, std::move(rows));
}

void write_entry(Metadata& result, const Layout& target, const Selection& selection, const Entry& theirs,
                 bool has_geometry) {
  std::optional<Entry> ours = target.metadata.find(target.structure, theirs.key);
  if (!ours) {
    // A write adds no entry, but the target must not take another sample's record from now on.
    return result.put(target.structure, trace_of_write(target.structure, selection, theirs));
  }
  const auto clash = [&](int64_t our_row, int64_t their_row) {
    if (our_row == mixed_row || (their_row != mixed_row && !theirs.column->has(their_row))) return false;
    return !same_record(*ours->column, our_row, *theirs.column, their_row);
  };
  const AxisSet axes = ours->placement.axes;
  const std::vector<int64_t> positions = clashing_positions(
      target.structure, axes, selection, selection.coordinates(ours->placement.row), theirs.placement.row, clash);
  mix_positions(target.structure, *ours, axes, positions);
  if (!positions.empty()) result.put(target.structure, std::move(*ours));
  // Another sample's values may have lost their grid on the way, as they do in `x[mask] = y[mask]`.
  const Geometry* geometry = target.metadata.geometry();
  if (!has_geometry && geometry != nullptr && (axes & geometry->spatial_axes()) == 0) {
    mix_grids(target.structure, result, axes, positions);
  }
}

void write_geometry(Metadata& result, const Layout& target, const Selection& selection, const Layout& values) {
  const Geometry* geometry = target.metadata.geometry();
  const AxisSet axes = geometry != nullptr ? column_axes(target.structure, geometry->batch_axes()) : 0;
  const auto mix_where = [&](const Formula& our_row, const Formula& their_row,
                             FunctionRef<bool(int64_t, int64_t)> clash) {
    mix_grids(target.structure, result, axes,
              clashing_positions(target.structure, axes, selection, our_row, their_row, clash));
  };
  if (const std::optional<Entry> mixed = values.metadata.find(values.structure, mixed_grid_key)) {
    mix_where(0, mixed->placement.row, [](int64_t /*ours*/, int64_t row) { return row == mixed_row; });
  }
  const Geometry* selected = selection.layout.metadata.geometry();
  if (selected == nullptr || values.metadata.geometry() == nullptr || *selected == *values.metadata.geometry()) return;
  if (selected->is_merged() || values.metadata.geometry()->is_merged()) {
    if (are_same_merged_grids(values.structure, *selected, *values.metadata.geometry())) return;
    return mix_where(0, 0, [](int64_t /*ours*/, int64_t /*theirs*/) { return true; });
  }
  const std::optional<Grid> ours = grid_of(values.structure, selection.layout.metadata);
  const std::optional<Grid> theirs = grid_of(values.structure, values.metadata);
  if (!ours || !theirs || ours->spatial_axes == 0) return;
  // Values that repeat along a spatial axis, such as one plane, have no say in where the voxels lie.
  const bool have_same_axes = ours->spatial_axes == theirs->spatial_axes;
  if (!have_same_axes && is_subset(theirs->spatial_axes, ours->spatial_axes)) return;
  mix_where(ours->affines.placement.row, theirs->affines.placement.row, [&](int64_t our_row, int64_t their_row) {
    return !have_same_axes ||
           are_different_grids(affine_at(*ours->affines.column, our_row), affine_at(*theirs->affines.column, their_row),
                               std::popcount(ours->spatial_axes));
  });
}

}  // namespace

Metadata written(const Layout& target, const Selection& selection, const Layout& values) {
  Metadata result = target.metadata;
  if (values.structure.count(values.structure.ids()) == 0) return result;
  const bool has_geometry = values.metadata.geometry() != nullptr;
  for (const Entry& entry : values.metadata.entries(values.structure)) {
    if (entry.key != mixed_grid_key) write_entry(result, target, selection, entry, has_geometry);
  }
  write_geometry(result, target, selection, values);
  return result;
}

}  // namespace serrate::tensor
