#include "tensor/metadata/mixing.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

Entry join_two(const Structure& structure, const Entry& first, const Entry& second) {
  // The result's rows start as those of an entry that users see, if there is one.
  const auto& [a, b] = first.is_hidden ? std::tie(second, first) : std::tie(first, second);
  if (equal_entries(structure, a, b)) return a;
  const auto is_all_mixed = [](const Entry& entry) { return entry.placement.row == mixed_row; };
  if (is_all_mixed(a) || is_all_mixed(b)) return mixed_entry(a.key);

  const Structure own = structure_of(structure, {column_axes(structure, a.placement.axes | b.placement.axes)});
  if (own.ids() != a.placement.axes && own.ids() != b.placement.axes) {
    // In `x @ x.mT` every sample meets every other, and a row for each pair would be larger than the result.
    const auto count = [&](const Entry& entry) {
      return structure_of(structure, entry.placement).count(entry.placement.axes);
    };
    if (own.count(own.ids()) > std::max(count(a), count(b))) return mixed_entry(a.key);
  }
  std::vector<int64_t> rows = own.tabulate(own.ids(), a.placement.row);
  const std::vector<int64_t> others = own.tabulate(own.ids(), b.placement.row);
  std::vector<size_t> gaps;
  for (size_t i = 0; i < rows.size(); ++i) {
    if (rows[i] == mixed_row || (others[i] != mixed_row && !b.column->has(others[i]))) continue;
    if (a.column->has(rows[i])) {
      if (!same_record(*a.column, rows[i], *b.column, others[i])) rows[i] = mixed_row;
    } else if (others[i] == mixed_row || b.is_hidden != a.is_hidden) {
      rows[i] = mixed_row;
    } else {
      gaps.push_back(i);
    }
  }
  Entry joined = a;
  joined.placement.sample_axes |= b.placement.sample_axes;
  if (!gaps.empty()) {
    auto column = std::make_shared<Column>();
    column->take(*a.column, rows);
    std::vector<int64_t> taken;
    taken.reserve(gaps.size());
    for (const size_t gap : gaps) taken.push_back(others[gap]);
    column->take(*b.column, taken);
    for (size_t i = 0; i < gaps.size(); ++i) rows[gaps[i]] = taken[i];
    joined.column = std::move(column);
  }
  return tabled_entry(std::move(joined), own, std::move(rows));
}

/// For each position of `kept`, the row that all positions of `own` within it agree on, or `mixed_row`.
std::vector<int64_t> folded_rows(const Structure& own, const Structure& kept, const Entry& entry) {
  std::vector<int64_t> folded(kept.count(kept.ids()), unseen);
  const Formula place = kept.numbering(kept.ids());
  int64_t unmixed = std::ssize(folded);
  own.visit(own.ids(), [&](const Positions& positions) {
    Positions::Numbers places;
    Positions::Numbers rows;
    place.evaluate(positions, places);
    entry.placement.row.evaluate(positions, rows);
    for (int64_t i = 0; i < positions.count; ++i) {
      int64_t& row = folded.at(places[i]);
      if (row == mixed_row || row == rows[i]) continue;
      if (row == unseen) row = rows[i];
      if (!same_record(*entry.column, row, *entry.column, rows[i])) row = mixed_row;
      if (row == mixed_row) --unmixed;
    }
    return unmixed > 0;
  });
  std::replace(folded.begin(), folded.end(), unseen, no_row);
  return folded;
}

}  // namespace

Entry mixed_entry(std::string_view key) {
  static const Column no_values;
  return {std::string(key), {std::shared_ptr<void>(), &no_values}, {0, 0, mixed_row}, true};
}

Entry tabled_entry(Entry entry, const Structure& own, std::vector<int64_t> rows) {
  const auto mixed = std::count(rows.begin(), rows.end(), mixed_row);
  if (mixed > 0 && mixed == std::ssize(rows)) return mixed_entry(entry.key);
  const auto values = std::count_if(rows.begin(), rows.end(), [&](int64_t row) { return entry.column->has(row); });
  entry.is_hidden = entry.is_hidden || (mixed > 0 && values == 0);
  const AxisSet sample_axes = values < std::ssize(rows) ? own.ids() : entry.placement.sample_axes & own.ids();
  entry.placement = {own.ids(), sample_axes, own.lookup(own.ids(), std::move(rows))};
  return entry;
}

bool same_record(const Column& a, int64_t row_a, const Column& b, int64_t row_b) {
  if (a.has(row_a) && b.has(row_b)) return a.equals(row_a, b, row_b);
  return !a.has(row_a) && !b.has(row_b) && (row_a == mixed_row) == (row_b == mixed_row);
}

int64_t concealed_row(const Column& column, int64_t row) {
  return row == mixed_row || column.has(row) ? mixed_row : no_row;
}

void mix_positions(const Structure& structure, Entry& entry, AxisSet axes, std::span<const int64_t> positions) {
  if (positions.empty()) return;
  const Structure own = structure_of(structure, {.axes = axes});
  std::vector<int64_t> rows = own.tabulate(axes, entry.placement.row);
  for (const int64_t position : positions) rows.at(position) = mixed_row;
  entry.placement = {axes, axes, own.lookup(axes, std::move(rows))};
}

Metadata join_entries(const Structure& structure, std::span<const Entry> entries) {
  std::vector<Entry> joined;
  std::unordered_map<std::string_view, size_t> places;
  for (const Entry& entry : entries) {
    const auto [place, is_new] = places.try_emplace(entry.key, joined.size());
    if (is_new) {
      joined.push_back(entry);
    } else if (joined[place->second] != entry) {
      joined[place->second] = join_two(structure, joined[place->second], entry);
    }
  }
  return Metadata(std::move(joined));
}

std::vector<Entry> fold_entries(const Structure& structure, std::vector<Entry> entries, AxisSet axes) {
  // Most entries lie along the same axes as the one before.
  Structure own;
  std::optional<Structure> kept;
  for (Entry& entry : entries) {
    if ((entry.placement.axes & axes) == 0) continue;
    if (own.ids() != entry.placement.axes) {
      own = structure_of(structure, entry.placement);
      kept = try_arrange(own, own.numbers(~axes));
    }
    entry.is_hidden = true;
    entry = kept ? tabled_entry(entry, *kept, folded_rows(own, *kept, entry)) : mixed_entry(entry.key);
  }
  return entries;
}

std::vector<Entry> traces_of(const Structure& structure, const Metadata& metadata) {
  std::vector<Entry> traces = fold_entries(structure, metadata.entries(structure), structure.ids());
  for (Entry& trace : traces) trace.is_hidden = true;
  return traces;
}

}  // namespace serrate::tensor
