// Writes through an index. All that can fail happens before the first element changes.

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "kernels/indexing/scatter.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// Whether the target's value and the one written clash, given the rows of their columns.
using Clash = FunctionRef<bool(int64_t, int64_t)>;

/// Compares two placements on the selection wherever an element is written. `kept` lies on the target, along `axes`,
/// and loses the rows of the samples at which they clash. Says whether there were any.
bool lose_clashes(Placement& kept, AxisSet axes, const Structure& target, const Selection& selection,
                  const Formula& our_row, const Formula& their_row, Clash clash) {
  const Structure own = structure_of(target, {.axes = axes});
  const Formula sample = selection.coordinates(own.numbering(axes));
  const Structure& structure = selection.layout.structure;
  const AxisSet outer =
      structure.closure(sample.axes() | our_row.axes() | their_row.axes()) | structure.parents(structure.ids());
  std::vector<int64_t> rows;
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
      if (sizes[i] == 0 || !clash(ours[i], theirs[i])) continue;
      if (rows.empty()) rows = own.tabulate(axes, kept.row);
      rows.at(samples[i]) = no_row;
    }
    return true;
  });
  if (rows.empty()) return false;
  kept = {axes, axes, own.lookup(axes, std::move(rows))};
  return true;
}

std::optional<Geometry> written_geometry(const Layout& target, const Selection& selection, const Layout& values) {
  Geometry geometry = *target.metadata.geometry();
  const std::optional<Grid> theirs = grid_of(values.structure, values.metadata);
  const std::optional<Grid> ours = theirs ? grid_of(values.structure, selection.layout.metadata) : std::nullopt;
  if (!ours || ours->spatial_axes == 0 || ours->spatial_axes != theirs->spatial_axes) return geometry;
  const bool lost = lose_clashes(
      geometry.placement, geometry.batch_axes(), target.structure, selection, ours->affines.placement.row,
      theirs->affines.placement.row, [&](int64_t our_row, int64_t their_row) {
        return are_different_grids(affine_at(*ours->affines.column, our_row),
                                   affine_at(*theirs->affines.column, their_row), std::popcount(ours->spatial_axes));
      });
  if (lost && geometry.batch_axes() == 0) return std::nullopt;
  return geometry;
}

/// Whether two positions of the regular axes lie in one place, as in sliding windows over borrowed memory.
bool overlaps_itself(const Layout& layout) {
  std::vector<std::pair<int64_t, int64_t>> steps;
  AxisSet axes = 0;
  for (const Axis& axis : layout.structure) {
    if (axis.is_ragged() || axis.length.constant() < 2 || contains(layout.offset.table_axes(), axis.id)) continue;
    const Formula stride = layout.offset.stride(axis.id);
    if (!stride.is_constant()) continue;
    steps.emplace_back(std::abs(stride.constant()), axis.length.constant());
    axes |= only(axis.id);
  }
  // Nearly always each stride clears all that the smaller ones reach.
  std::sort(steps.begin(), steps.end());
  int64_t reach = 0;
  bool nests = true;
  for (const auto& [stride, length] : steps) {
    nests = nests && stride > reach;
    reach += stride * (length - 1);
  }
  if (nests || layout.structure.count(layout.structure.ids()) == 0) return false;
  if (layout.structure.count(axes) > reach + 1) return true;
  std::vector<int64_t> offsets = layout.structure.tabulate(axes, layout.offset);
  std::sort(offsets.begin(), offsets.end());
  return std::adjacent_find(offsets.begin(), offsets.end()) != offsets.end();
}

/// The addresses of the lowest element, and just past the highest.
struct Extent {
  intptr_t begin = std::numeric_limits<intptr_t>::max();
  intptr_t end = 0;
};

Extent extent_of(const kernels::Blocks& blocks) {
  Extent extent;
  const auto base = reinterpret_cast<intptr_t>(blocks.data);
  const int64_t size = itemsize(blocks.dtype);
  for (int64_t block = 0; block < blocks.count; ++block) {
    if (blocks.element_count(block) == 0) continue;
    int64_t lowest = blocks.offset[block];
    int64_t highest = lowest;
    for (const kernels::Blocks::Axis& axis : blocks.axes) {
      (axis.stride[block] < 0 ? lowest : highest) += axis.stride[block] * (axis.length[block] - 1);
    }
    extent = {std::min(extent.begin, base + lowest * size), std::max(extent.end, base + (highest + 1) * size)};
  }
  return extent;
}

bool may_overlap(const kernels::Blocks& target, const Tensor& source) {
  const Layout& layout = layout_of(source);
  const Extent ours = extent_of(target);
  const Extent theirs =
      extent_of(blocks_of(layout.structure, outer_axes(layout.structure, {&layout.offset}), elements_of(source)));
  return ours.begin < theirs.end && theirs.begin < ours.end;
}

/// As in NumPy, values may have more axes than their place if the first ones have length 1.
Tensor with_rank_at_most(Tensor values, int rank) {
  while (values.ndim() > rank && values.size(0) == 1) values = values.index({0});
  return values;
}

void write(Tensor& x, std::span<const Index> indices, const Tensor& values, bool accumulate) {
  check_writable(x);
  const Selection selection = selected(layout_of(x), indices);
  const Structure& structure = selection.layout.structure;
  Tensor source = with_rank_at_most(values, structure.rank());
  if (source.dtype() != x.dtype()) source = source.astype(x.dtype());
  const Layout spread = stretched(layout_of(source), structure);

  const Elements out{Access::data(x).get(), x.dtype(), selection.layout.offset};
  const AxisSet outer = structure.closure(outer_axes(structure, {&out.offset, &spread.offset}) | selection.array_axes);
  const kernels::Blocks target = blocks_of(structure, outer, out);
  if (may_overlap(target, source)) return write(x, indices, source.copy(), accumulate);

  Tensor result = x;
  if (!spread.metadata.empty()) set_metadata(result.meta(), written(layout_of(x), selection, spread));
  const Elements in{Access::data(source).get(), x.dtype(), spread.offset};
  if (selection.array_axes == 0 && !accumulate) {
    copy_elements(structure, out, in);
  } else {
    kernels::scatter(target, blocks_of(structure, outer, in), accumulate);
  }
  x = std::move(result);
}

}  // namespace

void check_writable(const Tensor& x) {
  if (!Access::is_writable(x)) fail(ErrorKind::value, "cannot write to read-only memory; write to a copy() instead");
  const auto& [structure, offset, metadata] = layout_of(x);
  if (structure.is_numbering(offset)) return;
  for (const int number : structure.numbers(~offset.axes())) {
    const bool repeats = constant_value(structure, Formula::coordinate(structure[number].id)) != 0;
    if (!repeats) continue;
    fail(ErrorKind::value, "cannot write to memory that is broadcast along axis {}; write to a copy() instead", number);
  }
  if (overlaps_itself(layout_of(x))) {
    fail(ErrorKind::value, "cannot write to memory in which several positions overlap; write to a copy() instead");
  }
}

Metadata written(const Layout& target, const Selection& selection, const Layout& values) {
  std::vector<Entry> kept;
  for (Entry& ours : target.metadata.entries(target.structure)) {
    const std::optional<Entry> theirs = values.metadata.find(values.structure, ours.key);
    const auto clash = [&](int64_t our_row, int64_t their_row) {
      if (ours.column == theirs->column && our_row == their_row) return false;
      return theirs->column->has(their_row) && (*ours.column)[our_row] != (*theirs->column)[their_row];
    };
    const bool lost = theirs && lose_clashes(ours.placement, ours.placement.axes, target.structure, selection,
                                             selection.coordinates(ours.placement.row), theirs->placement.row, clash);
    if (!lost || ours.placement.axes != 0) kept.push_back(std::move(ours));
  }
  Metadata metadata(std::move(kept));
  if (target.metadata.geometry() != nullptr) metadata.set_geometry(written_geometry(target, selection, values));
  return metadata;
}

}  // namespace serrate::tensor

namespace serrate {

void Tensor::assign(const std::vector<Index>& indices, const Tensor& values) {
  tensor::write(*this, indices, values, false);
}

Tensor Tensor::index_put(const std::vector<Index>& indices, const Tensor& values, const PutOptions& options) const {
  Tensor result = copy();
  tensor::write(result, indices, values, options.accumulate);
  return result;
}

}  // namespace serrate
