// What becomes of geometry when data from several grids meets.

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/geometry/merged_axes.h"
#include "tensor/layout/by_value.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

constexpr std::string_view grid_advice = "resample one, or set its affine to None";

void mix_all_grids(const Structure& structure, Metadata& metadata) {
  metadata.set_geometry(std::nullopt);
  metadata.put(structure, mixed_entry(mixed_grid_key));
}

void join_grids(const Structure& structure, Metadata& result, std::span<const Grid> grids, GridClash on_clash) {
  const AxisSet spatial = grids[0].spatial_axes;
  AxisSet axes = 0;
  for (const Grid& grid : grids) {
    axes |= grid.affines.placement.axes;
    if (grid.spatial_axes == spatial) continue;
    if (on_clash == GridClash::forget) return mix_all_grids(structure, result);
    fail(ErrorKind::value, "expected operands on one grid, got the spatial axes {} and {}; {}",
         numbers_text(structure.numbers(spatial)), numbers_text(structure.numbers(grid.spatial_axes)), grid_advice);
  }
  std::vector<Affine> joined = read_affines(structure, axes, grids[0].affines);
  std::vector<int64_t> clashes;
  for (const Grid& grid : grids.subspan(1)) {
    const std::vector<Affine> others = read_affines(structure, axes, grid.affines);
    for (int64_t row = 0; row < std::ssize(joined); ++row) {
      if (std::isnan(joined[row][0])) joined[row] = others[row];
      if (!are_different_grids(joined[row], others[row], std::popcount(spatial))) continue;
      // Arithmetic on single voxels is ordinary, and their result simply has no position.
      if (on_clash == GridClash::refuse && spatial != 0) {
        fail(ErrorKind::value, "expected operands on one grid, got the affines {} and {}{}; {}",
             affine_text(joined[row]), affine_text(others[row]),
             row_text(structure_of(structure, {.axes = axes}), axes, row), grid_advice);
      }
      clashes.push_back(row);
    }
  }
  result.set_geometry(geometry_of(structure, {affine_entry(structure, axes, joined), spatial}));
  mix_grids(structure, result, axes, clashes);
}

}  // namespace

void join_geometry(const Structure& structure, Metadata& result, std::span<const Metadata* const> operands,
                   GridClash on_clash) {
  if (operands.empty()) return;
  const Geometry& first = *operands[0]->geometry();
  const auto is_first = [&](const Metadata* one) {
    return *one->geometry() == first || are_same_merged_grids(structure, first, *one->geometry());
  };
  if (std::all_of(operands.begin(), operands.end(), is_first)) {
    result.set_geometry(first);
  } else {
    std::vector<Grid> grids;
    for (const Metadata* operand : operands) {
      if (operand->geometry()->is_merged()) return mix_all_grids(structure, result);
      if (std::optional<Grid> grid = grid_of(structure, *operand)) grids.push_back(std::move(*grid));
    }
    if (!grids.empty()) join_grids(structure, result, grids, on_clash);
  }
  drop_mixed_grids(structure, result);
}

void fold_geometry(const Structure& structure, Metadata& metadata, AxisSet axes) {
  std::optional<Grid> grid = grid_of(structure, metadata);
  // Flattened samples show no grid, but their matrices still tell whether they lie on one.
  const Geometry* old = metadata.geometry();
  const bool is_merged = old != nullptr && old->is_merged();
  if (is_merged) grid = Grid{{{}, old->affines, old->placement}, old->spatial_axes()};
  metadata.set_geometry(std::nullopt);
  if (!grid) return;
  const Structure own = structure_of(structure, grid->affines.placement);
  const std::optional<Structure> kept = try_arrange(own, own.numbers(~axes));
  if (!kept) return mix_all_grids(structure, metadata);
  const std::vector<Affine> affines = read_affines(own, own.ids(), grid->affines);
  const std::vector<int64_t> places = own.tabulate(own.ids(), kept->numbering(kept->ids()));
  std::vector<const Affine*> firsts(kept->count(kept->ids()));
  std::vector<int64_t> clashes;
  for (size_t index = 0; index < places.size(); ++index) {
    const Affine& affine = affines[index];
    const Affine*& first = firsts.at(places[index]);
    if (first == nullptr) first = &affine;
    if (std::isnan((*first)[0]) != std::isnan(affine[0]) ||
        are_different_grids(*first, affine, is_merged ? 3 : std::popcount(grid->spatial_axes))) {
      clashes.push_back(places[index]);
    }
  }
  if (is_merged) return mix_grids(structure, metadata, kept->ids(), clashes);
  std::vector<Affine> folded;
  folded.reserve(firsts.size());
  for (const Affine* first : firsts) folded.push_back(first != nullptr ? *first : affine_at({}, no_row));
  metadata.set_geometry(geometry_of(structure, {affine_entry(*kept, kept->ids(), folded), grid->spatial_axes}));
  mix_grids(structure, metadata, kept->ids(), clashes);
  drop_mixed_grids(structure, metadata);
}

void mix_grids(const Structure& structure, Metadata& metadata, AxisSet axes, std::span<const int64_t> positions) {
  if (positions.empty()) return;
  const Structure own = structure_of(structure, {.axes = axes});
  std::vector<int64_t> rows(own.count(axes), no_row);
  for (const int64_t position : positions) rows.at(position) = mixed_row;
  std::vector<Entry> notes{tabled_entry(mixed_entry(mixed_grid_key), own, std::move(rows))};
  if (std::optional<Entry> earlier = metadata.find(structure, mixed_grid_key)) notes.push_back(std::move(*earlier));
  metadata.put(structure, join_entries(structure, notes).entries(structure).at(0));
  drop_mixed_grids(structure, metadata);
}

void drop_mixed_grids(const Structure& structure, Metadata& metadata) {
  std::optional<Entry> note = metadata.geometry() != nullptr ? metadata.find(structure, mixed_grid_key) : std::nullopt;
  if (!note) return;
  Geometry geometry = *metadata.geometry();
  const Placement mixed = fold_entries(structure, {std::move(*note)}, geometry.spatial_axes())[0].placement;
  if (mixed.row == mixed_row) return metadata.set_geometry(std::nullopt);
  const Structure own = structure_of(structure, {column_axes(structure, geometry.placement.axes | mixed.axes)});
  const std::vector<int64_t> notes = own.tabulate(own.ids(), mixed.row);
  if (std::find(notes.begin(), notes.end(), mixed_row) == notes.end()) return;
  std::vector<int64_t> rows = own.tabulate(own.ids(), geometry.placement.row);
  for (size_t index = 0; index < rows.size(); ++index) rows[index] = notes[index] == mixed_row ? no_row : rows[index];
  geometry.placement = {own.ids(), own.ids(), own.lookup(own.ids(), std::move(rows))};
  metadata.set_geometry(std::move(geometry));
}

}  // namespace serrate::tensor
