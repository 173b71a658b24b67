// Writes through an index. All that can fail happens before the first element changes.

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "kernels/indexing/scatter.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"
#include "tensor/write_log.h"

namespace serrate::tensor {
namespace {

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
  // There is no overlap if each stride is longer than the smaller ones reach together, which is the usual case.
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
    const auto [lowest, highest] = block_extent(blocks, block);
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

/// Changes the metadata of `x` for a write, and logs it for the tensors that share its elements.
///
/// A mixed record stays mixed, so the order of writes does not matter. `x` need not catch up on earlier ones first.
void publish_write(Tensor& x, const Selection& selection, const Layout& values, bool is_shared) {
  if (values.metadata.empty()) return;
  uint64_t seen = Access::seen(x.meta());
  const Layout& before = Access::last_layout(x);
  Layout after{before.structure, before.offset, written(before, selection, values)};
  if (const std::shared_ptr<WriteLog> log = is_shared ? write_log_of(x) : nullptr) {
    seen = log->record(address_of(x), after, selection, values, seen);
  }
  Access::set_layout(x.meta(), std::move(after));
  Access::set_seen(x.meta(), seen);
}

void write(Tensor& x, std::span<const Index> indices, const Tensor& values, bool accumulate, bool is_shared) {
  check_writable(x);
  const Selection selection = selected(Access::last_layout(x), indices);
  const Structure& structure = selection.layout.structure;
  Tensor source = with_rank_at_most(values, structure.rank());
  if (source.dtype() != x.dtype()) source = source.astype(x.dtype());
  const Layout spread = stretched(layout_of(source), structure);

  const Elements out{Access::data(x).get(), x.dtype(), selection.layout.offset};
  const AxisSet outer = structure.closure(outer_axes(structure, {&out.offset, &spread.offset}) | selection.array_axes);
  const kernels::Blocks target = blocks_of(structure, outer, out);
  if (may_overlap(target, source)) return write(x, indices, source.copy(), accumulate, is_shared);

  publish_write(x, selection, spread, is_shared);
  const Elements in{Access::data(source).get(), x.dtype(), spread.offset};
  if (selection.array_axes == 0 && !accumulate) {
    copy_elements(structure, out, in);
  } else {
    kernels::scatter(target, blocks_of(structure, outer, in), accumulate);
  }
}

}  // namespace

void check_writable(const Tensor& x) {
  if (!Access::is_writable(x)) fail(ErrorKind::value, "cannot write to read-only memory; write to a copy() instead");
  const auto& [structure, offset, metadata] = Access::last_layout(x);
  if (structure.is_numbering(offset)) return;
  for (const int number : structure.numbers(~offset.axes())) {
    const bool repeats = constant_value(structure, Formula::coordinate(structure[number].id)) != 0;
    if (!repeats) continue;
    fail(ErrorKind::value, "cannot write to memory that is broadcast along axis {}; write to a copy() instead", number);
  }
  if (overlaps_itself(Access::last_layout(x))) {
    fail(ErrorKind::value, "cannot write to memory in which several positions overlap; write to a copy() instead");
  }
}

bool is_shared(const Tensor& x) { return Access::data(x).use_count() > 1 || find_write_log(x) != nullptr; }

void assign(Tensor& x, std::span<const Index> indices, const Tensor& values, bool is_shared) {
  write(x, indices, values, false, is_shared);
}

void note_write(Tensor& x, std::span<const Index> indices, const Layout& values, bool is_shared) {
  if (values.metadata.empty()) return;
  const Selection selection = selected(Access::last_layout(x), indices);
  publish_write(x, selection, stretched(values, selection.layout.structure), is_shared);
}

void overwrite(Tensor& target, const Tensor& result, const Layout& origin, bool is_shared) {
  const Layout& source = layout_of(result);
  const Structure structure = Access::structure(target);
  Metadata metadata = stretched(source, structure).metadata;
  write(target, {}, view_of(result, {source.structure, source.offset, {}}), false, is_shared);
  if (is_shared) note_write(target, {}, origin, true);
  // The target keeps its own geometry if that says the same, since the write log knows its views by their matrices.
  const Metadata& own = Access::last_layout(target).metadata;
  if (own.geometry() != nullptr && metadata.geometry() != nullptr && *own.geometry() != *metadata.geometry()) {
    const std::optional<Grid> ours = grid_of(structure, own);
    const std::optional<Grid> theirs = grid_of(structure, metadata);
    const bool is_same = ours && theirs && ours->spatial_axes == theirs->spatial_axes &&
                         equal_entries(structure, ours->affines, theirs->affines);
    if (is_same) metadata.set_geometry(*own.geometry());
  }
  Access::set_layout(target.meta(), {structure, Access::last_layout(target).offset, std::move(metadata)});
}

}  // namespace serrate::tensor

namespace serrate {

void Tensor::assign(const std::vector<Index>& indices, const Tensor& values) {
  tensor::assign(*this, indices, values, tensor::is_shared(*this));
}

Tensor Tensor::index_put(const std::vector<Index>& indices, const Tensor& values, const PutOptions& options) const {
  Tensor result = copy();
  tensor::write(result, indices, values, options.accumulate, false);
  return result;
}

}  // namespace serrate
