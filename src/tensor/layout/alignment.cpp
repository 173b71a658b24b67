#include "tensor/layout/alignment.h"

#include <algorithm>
#include <functional>
#include <numeric>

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

/// The usual case: a ragged axis goes before its only parent. Counting the rows that reach each position spares the
/// sorting.
void swap_with_parent(ViewBuilder& view, const Structure& old, const Axis& ragged, const Axis& parent) {
  const std::vector<int64_t> lengths = old.tabulate(only(parent.id), ragged.length);
  std::vector<int64_t> counts(*std::max_element(lengths.begin(), lengths.end()));
  for (const int64_t length : lengths) {
    if (length > 0) ++counts[length - 1];
  }
  std::partial_sum(counts.rbegin(), counts.rend(), counts.rbegin());
  std::vector<int64_t> next(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next.begin(), int64_t{0});
  std::vector<int64_t> rows(next.back() + counts.back());
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    for (int64_t position = 0; position < lengths[row]; ++position) rows[next[position]++] = row;
  }
  const Structure& built = view.structure();
  view.add_axis({ragged.id, std::ssize(counts)});
  view.add_axis({parent.id, counts.front() == counts.back() ? counts[0] : built.lookup(built.ids(), counts)});
  view.express(parent.id, built.lookup(built.ids(), std::move(rows)));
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
    swap_with_parent(view, old, old[numbers[0]], old[numbers[1]]);
  } else {
    untangle(view, old, std::span(numbers).first(tangled));
  }
  for (const int number : std::span(numbers).subspan(tangled)) view.keep(old[number]);
  return view.finish();
}

Tensor align_left(const Tensor& x, std::span<const int> order) {
  return view_of(x, aligned_left(layout_of(x), order)).copy();
}

}  // namespace serrate::tensor
