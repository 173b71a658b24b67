#include "tensor/layout/alignment.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "base/fail.h"
#include "kernels/indexing/columns.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// A stable counting sort of `items` by `keys[item]`.
std::vector<int64_t> sorted_by(std::span<const int64_t> items, std::span<const int64_t> keys) {
  std::vector<int64_t> starts(keys.empty() ? 0 : *std::max_element(keys.begin(), keys.end()) + 2);
  for (const int64_t key : keys) ++starts[key + 1];
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::vector<int64_t> sorted(items.size());
  for (const int64_t item : items) sorted[starts[keys[item]]++] = item;
  return sorted;
}

/// One new axis. Its positions are the distinct pairs of a new row and an old coordinate, in rising order.
struct Level {
  Level(std::span<const int64_t> rows, std::span<const int64_t> coordinates, int64_t row_count)
      : lengths(row_count), positions(rows.size()) {
    std::iota(positions.begin(), positions.end(), 0);
    int64_t previous = -1;
    for (const int64_t item : sorted_by(sorted_by(positions, coordinates), rows)) {
      if (previous < 0 || rows[item] != rows[previous] || coordinates[item] != coordinates[previous]) {
        has_gaps = has_gaps || coordinates[item] != lengths[rows[item]];
        ++lengths[rows[item]];
        old_coordinates.push_back(coordinates[item]);
      }
      positions[item] = std::ssize(old_coordinates) - 1;
      previous = item;
    }
  }

  /// Of each new row.
  std::vector<int64_t> lengths;
  /// The new position of each old one.
  std::vector<int64_t> positions;
  /// Of each new position.
  std::vector<int64_t> old_coordinates;
  bool has_gaps = false;
};

/// How many of the new axes it takes until every axis has all its parents.
size_t tangled_count(const Structure& structure, std::span<const int> numbers) {
  size_t count = 0;
  AxisSet parents = 0;
  for (size_t place = 0; place < numbers.size(); ++place) {
    const AxisId id = structure[numbers[place]].id;
    if (contains(parents, id)) count = place + 1;
    parents |= structure.parents(only(id));
  }
  return count;
}

/// The row that each position comes from, column after column.
Table rows_by_column(std::span<const int64_t> lengths, std::span<const int64_t> counts) {
  std::vector<int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  Table table;
  table.size = next.back() + counts.back();
  // The table is as long as the tensor. Unlike a vector, `allocate` uses huge pages and does not zero them first.
  const Bytes memory = allocate(checked_multiply(table.size, sizeof(int64_t)));
  auto* rows = reinterpret_cast<int64_t*>(memory.get());
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    for (int64_t position = 0, length = lengths[row]; position < length; ++position) rows[next[position]++] = row;
  }
  table.values = {memory, rows};
  return table;
}

/// The usual case: a ragged axis goes before its only parent. Counting the rows that reach each position spares the
/// sorting.
void swap_with_parent(ViewBuilder& view, const Layout& source, const Axis& ragged, const Axis& parent) {
  const Structure& old = source.structure;
  const std::vector<int64_t> lengths = old.tabulate(only(parent.id), ragged.length);
  const std::vector<int64_t> counts =
      kernels::column_lengths(lengths, *std::max_element(lengths.begin(), lengths.end()));
  const Structure& built = view.structure();
  view.add_axis({ragged.id, std::ssize(counts)});
  view.add_axis({parent.id, counts.front() == counts.back() ? counts[0] : built.lookup(built.ids(), counts)});
  const AxisSet read = source.offset.axes() | source.metadata.placed_axes() | old.parents(~only(ragged.id));
  view.express(parent.id, contains(read, parent.id)
                              ? Formula::lookup(rows_by_column(lengths, counts), built.numbering(built.ids()))
                              : 0);
}

/// Whether the order swaps the first two axes alone, and only the second is ragged.
bool swaps_rows_and_columns(const Structure& structure, std::span<const int> order) {
  const std::vector<int> numbers = axis_numbers(order, structure.rank());
  return std::ssize(numbers) == structure.rank() && structure.rank() >= 2 && numbers[0] == 1 &&
         std::is_sorted(numbers.begin() + 1, numbers.end()) && structure[1].is_ragged() &&
         structure.parents(~only(structure[1].id)) == 0;
}

/// Any number of axes, one after the other.
void untangle(ViewBuilder& view, const Structure& old, std::span<const int> numbers) {
  const Structure& built = view.structure();
  Formula new_row;
  for (const int number : numbers) {
    const Axis& axis = old[number];
    const AxisSet closed = old.closure(built.ids() | only(axis.id));
    Level level(old.tabulate(closed, new_row), old.tabulate(closed, Formula::coordinate(axis.id)),
                built.count(built.ids()));
    new_row = old.lookup(closed, std::move(level.positions));
    const std::vector<int64_t>& lengths = level.lengths;
    const bool uniform = std::adjacent_find(lengths.begin(), lengths.end(), std::not_equal_to()) == lengths.end();
    const int64_t first = lengths.empty() ? axis.length.constant() : lengths[0];
    view.add_axis({axis.id, uniform ? first : built.lookup(built.ids(), std::move(level.lengths))});
    if (level.has_gaps || !uniform) view.express(axis.id, built.lookup(built.ids(), std::move(level.old_coordinates)));
  }
}

}  // namespace

Layout aligned_left(const Layout& source, std::span<const int> order) {
  const Structure& old = source.structure;
  const std::vector<int> numbers = axis_numbers(order, old.rank());
  if (std::ssize(numbers) != old.rank() || try_arrange(old, numbers)) return permuted(source, order);

  ViewBuilder view(source);
  const size_t tangled = tangled_count(old, numbers);
  if (tangled == 2 && old.parents(only(old[numbers[0]].id)) == only(old[numbers[1]].id)) {
    swap_with_parent(view, source, old[numbers[0]], old[numbers[1]]);
  } else {
    untangle(view, old, std::span(numbers).first(tangled));
  }
  for (const int number : std::span(numbers).subspan(tangled)) view.keep(old[number]);
  return view.finish();
}

Tensor align_left(const Tensor& x, std::span<const int> order) {
  const Structure& old = layout_of(x).structure;
  if (!swaps_rows_and_columns(old, order) || x.numel() == 0) {
    return view_of(x, aligned_left(layout_of(x), order)).copy();
  }
  // Copying row after row into the columns reads the source once and in order, and needs no offset for each element.
  Layout aligned = aligned_left({old, 0, layout_of(x).metadata}, order);
  Tensor result =
      allocate_tensor(x.dtype(), contiguous_layout(std::move(aligned.structure), std::move(aligned.metadata)));
  const Tensor rows = x.is_contiguous() ? x : x.copy();
  kernels::rows_to_columns(Access::data(result).get(), *contiguous_start(rows), x.dtype(),
                           old.tabulate(only(old[0].id), old[1].length), old.count(old.ids(2, old.rank())));
  return result;
}

}  // namespace serrate::tensor
