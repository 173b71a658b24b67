// Merging and splitting axes that may be ragged. Where all axes are regular, this is a reshape.

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// The same rows on only these of the placement's axes, unless they vary along the others.
std::optional<Placement> restricted(const Placement& placement, const Structure& structure, AxisSet axes) {
  const std::optional<Structure> kept = try_arrange(structure, structure.numbers(axes));
  if (!kept) return std::nullopt;
  std::optional<std::vector<int64_t>> rows =
      tabulate_over_fewer(structure_of(structure, placement), placement.axes, placement.row, *kept, axes);
  if (!rows) return std::nullopt;
  std::replace(rows->begin(), rows->end(), unseen, no_row);
  return Placement{axes, axes, kept->lookup(axes, std::move(*rows))};
}

/// Moves each column that lies on a `changed` axis to the fewest axes that can carry it, the outermost in a tie.
void narrow_columns(Layout& layout, AxisSet changed) {
  const Structure& structure = layout.structure;
  layout.metadata.move_placements([&](Placement& placement) {
    if ((placement.axes & changed) == 0) return;
    placement.axes = structure.closure(placement.axes);
    for (int number = structure.rank() - 1; number >= 0; --number) {
      const AxisSet fewer = placement.axes & ~only(structure[number].id);
      if (fewer == placement.axes || fewer == 0) continue;
      if (std::optional<Placement> narrower = restricted(placement, structure, fewer)) placement = std::move(*narrower);
    }
  });
}

/// Reshapes regular axes, with `lengths` in place of those from `begin` up to `end`.
Reshaped reshape_part(const Layout& source, int begin, int end, std::span<const int64_t> lengths) {
  const Dims old_shape = rectangular_shape(source.structure, "reshape");
  std::vector<int64_t> shape(old_shape.begin(), old_shape.begin() + begin);
  shape.insert(shape.end(), lengths.begin(), lengths.end());
  shape.insert(shape.end(), old_shape.begin() + end, old_shape.end());
  return reshaped(source, shape);
}

/// The view's structure and metadata. The elements keep their order, so the offsets need no formula.
Layout merge_axes(const Layout& source, int begin, int end) {
  const Structure& old = source.structure;
  const AxisSet merged = old.ids(begin, end);
  const AxisSet rows = old.parents(merged) & ~merged;
  const AxisId id = old[begin].id;
  const Layout bare{old, 0, source.metadata};
  ViewBuilder view(bare);
  for (int number = 0; number < begin; ++number) view.keep(old[number]);
  view.add_axis({id, old.lookup(rows, old.counts_within(rows, merged))});

  // An old coordinate costs a number for each new position, so only those that something reads get a table.
  const AxisSet read = old.parents(old.ids(end, old.rank())) | source.metadata.placed_axes();
  for (int number = begin; number < end; ++number) {
    const AxisId axis = old[number].id;
    const auto table = [&] { return old.tabulate(rows | merged, Formula::coordinate(axis)); };
    view.express(axis, contains(read, axis) ? view.structure().lookup(rows | only(id), table()) : 0);
  }
  for (int number = end; number < old.rank(); ++number) view.keep(old[number]);
  Layout result = view.finish();
  narrow_columns(result, only(id));
  return result;
}

/// Reads the sizes of `unflatten`, and checks them against the axis that they split.
class Splitter {
 public:
  Splitter(const Structure& old, int place, std::span<const Size> sizes) : old_(old), place_(place), sizes_(sizes) {
    if (sizes.empty()) fail(ErrorKind::value, "expected at least one size to split axis {} into, got none", place);
    build(1);
    if (unknowns_ > 1) fail(ErrorKind::value, "expected at most one size of -1, got {}", unknowns_);
    rows_ = axes_.closure(old[place].length.axes() | (axes_.parents(new_axes()) & ~new_axes()));
    lengths_ = axes_.tabulate(rows_, old[place].length);
    std::vector<int64_t> counts = axes_.counts_within(rows_, new_axes());
    for (int64_t row = 0; row < std::ssize(counts); ++row) {
      const bool divides = unknowns_ > 0 && counts[row] > 0 && lengths_[row] % counts[row] == 0;
      if (!divides && counts[row] != lengths_[row]) {
        fail(ErrorKind::value, "cannot split axis {}, of length {}{}, into {}{} positions", place, lengths_[row],
             row_text(axes_, rows_, row), unknowns_ > 0 ? "a multiple of " : "", counts[row]);
      }
      counts[row] = divides ? lengths_[row] / counts[row] : 0;
    }
    if (unknowns_ > 0) build(axes_.lookup(rows_, std::move(counts)));
  }

  /// The axes before the old one, then the new ones.
  const Structure& axes() const { return axes_; }
  AxisSet new_axes() const { return axes_.ids(place_, axes_.rank()); }

  /// The old coordinate in the new ones.
  Formula coordinate() const {
    if ((axes_.parents(new_axes()) & new_axes()) != 0) {
      std::vector<int64_t> starts(lengths_.size());
      std::exclusive_scan(lengths_.begin(), lengths_.end(), starts.begin(), int64_t{0});
      return axes_.numbering(rows_ | new_axes()) - axes_.lookup(rows_, std::move(starts));
    }
    Formula position;
    for (int number = place_; number < axes_.rank(); ++number) {
      const Axis& axis = axes_[number];
      position = position.times(axis.length == 0 ? 1 : axis.length) + Formula::coordinate(axis.id);
    }
    return position;
  }

 private:
  void build(const Formula& unknown) {
    axes_ = old_.leading(place_);
    unknowns_ = 0;
    AxisSet taken = old_.ids() & ~only(old_[place_].id);
    for (const Size& size : sizes_) {
      const auto* lengths = std::get_if<Tensor>(&size);
      Formula length = lengths != nullptr ? read_lengths(*lengths) : read_number(std::get<int64_t>(size), unknown);
      axes_.push_back({take_free_id(taken), std::move(length)});
    }
  }

  Formula read_number(int64_t size, const Formula& unknown) {
    if (size < -1) fail(ErrorKind::value, "expected sizes of at least 0, or -1, got {}", size);
    if (size >= 0) return size;
    // Later lengths that lie along this axis show how long it is.
    for (const Size& later : sizes_) {
      const auto* lengths = std::get_if<Tensor>(&later);
      if (lengths == nullptr || lengths->ndim() <= axes_.rank()) continue;
      const Structure& own = layout_of(*lengths).structure;
      return renaming(own, axes_)(own[axes_.rank()].length);
    }
    ++unknowns_;
    return unknown;
  }

  Formula read_lengths(const Tensor& lengths) const {
    const Structure& own = layout_of(lengths).structure;
    if (own.rank() > axes_.rank() || compare_lengths(axes_.leading(own.rank()), own)) {
      fail(ErrorKind::value, "expected the lengths of axis {} to lie over the first axes of {}, got shape {}",
           axes_.rank(), axes_.text(), own.text());
    }
    std::vector<int64_t> values = read_integers(lengths, "sizes");
    for (const int64_t value : values) {
      if (value < 0) fail(ErrorKind::value, "expected lengths of at least 0, got {}", value);
    }
    return axes_.lookup(axes_.ids(0, own.rank()), std::move(values));
  }

  const Structure& old_;
  int place_;
  std::span<const Size> sizes_;
  Structure axes_;
  int unknowns_ = 0;
  /// The earlier axes on which any of the lengths depend, and the old length at each of their positions.
  AxisSet rows_ = 0;
  std::vector<int64_t> lengths_;
};

}  // namespace

Reshaped flattened(const Layout& source, int start, int end) {
  const Structure& old = source.structure;
  const int first = normalize_axis(start, std::max(old.rank(), 1));
  const int last = normalize_axis(end, std::max(old.rank(), 1));
  if (old.rank() == 0) return reshaped(source, Dims{1});
  if (first > last) fail(ErrorKind::value, "expected a start no later than the end, got axes {} and {}", first, last);
  if (first == last) return {source, true};
  if (old.is_regular()) return reshape_part(source, first, last + 1, Dims{old.count(old.ids(first, last + 1))});

  Layout merged = merge_axes(source, first, last + 1);
  Layout result = contiguous_layout(std::move(merged.structure), std::move(merged.metadata));
  const std::optional<int64_t> shift = constant_value(old, source.offset - old.numbering(old.ids()));
  result.offset.add(shift.value_or(0));
  return {std::move(result), shift.has_value()};
}

Reshaped unflattened(const Layout& source, int axis, std::span<const Size> sizes) {
  const Structure& old = source.structure;
  const int place = normalize_axis(axis, old.rank());
  const Splitter splitter(old, place, sizes);
  if (old.is_regular() && splitter.axes().is_regular()) {
    const Dims shape = rectangular_shape(splitter.axes(), "reshape");
    return reshape_part(source, 0, place + 1, shape);
  }
  ViewBuilder view(source);
  for (const Axis& one : splitter.axes()) view.add_axis(one);
  view.express(old[place].id, splitter.coordinate());
  for (int number = place + 1; number < old.rank(); ++number) view.keep(old[number]);
  Layout result = view.finish();
  // Throws if an empty axis hides sizes that overflow.
  result.structure.count(result.structure.ids());
  narrow_columns(result, splitter.new_axes());
  return {std::move(result), true};
}

}  // namespace serrate::tensor
