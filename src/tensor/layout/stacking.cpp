// The layout of a stack. It is built with the new axis first, where sample axis `n` has the identity `n + 1`.

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/layout.h"
#include "tensor/metadata/mixing.h"

namespace serrate::tensor {
namespace {

using Samples = std::span<const Layout* const>;
constexpr AxisId new_axis = 0;

AxisSet to_stack(const Structure& sample, AxisSet axes) {
  AxisSet found = 0;
  for (int number = 0; axes != 0 && number < sample.rank(); ++number) {
    if (contains(axes, sample[number].id)) found |= only(number + 1);
  }
  return found;
}

AxisSet to_sample(const Structure& sample, AxisSet axes) {
  AxisSet found = 0;
  for (int number = 0; number < sample.rank(); ++number) {
    if (contains(axes, number + 1)) found |= only(sample[number].id);
  }
  return found;
}

Formula stacked_length(Samples samples, int number, bool marked, const Structure& earlier) {
  const Formula& first = samples[0]->structure[number].length;
  AxisSet parents = only(new_axis);
  for (const Layout* sample : samples) {
    const Axis& axis = sample->structure[number];
    marked = marked || axis.is_ragged() || axis.length != first;
    parents |= to_stack(sample->structure, axis.length.axes());
  }
  if (!marked) return first;

  parents = earlier.closure(parents);
  std::vector<int64_t> lengths;
  for (const Layout* sample : samples) {
    const Structure& own = sample->structure;
    if (parents == only(new_axis)) {
      lengths.push_back(own[number].length.constant());
    } else {
      const std::vector<int64_t> some = own.tabulate(to_sample(own, parents), own[number].length);
      lengths.insert(lengths.end(), some.begin(), some.end());
    }
  }
  return earlier.lookup(parents, std::move(lengths));
}

/// Joins one key's values, sample after sample.
struct StackedColumn {
  std::string key;
  AxisSet axes = only(new_axis);
  AxisSet sample_axes = only(new_axis);
  bool is_hidden = false;
  size_t samples_done = 0;
  Column column;
  int64_t count = 0;
  /// The row of each position. It stays empty for as long as each position has the next row.
  std::vector<int64_t> rows;

  /// Positions that shared a row still share one, which is how a later reshape sees that the entry does not vary.
  void append(const Structure& sample, const Entry* entry) {
    ++samples_done;
    const Formula& source_row = entry != nullptr ? entry->placement.row : Formula();
    if (axes == only(new_axis)) return note(add_value(entry, source_row.constant()));
    std::unordered_map<int64_t, int64_t> new_rows;
    for (const int64_t row : sample.tabulate(to_sample(sample, axes), source_row)) {
      const auto [found, is_new] = new_rows.try_emplace(row);
      if (is_new) found->second = add_value(entry, row);
      note(found->second);
    }
  }

  /// Gives the new row.
  int64_t add_value(const Entry* entry, int64_t row) {
    if (entry != nullptr && entry->is_hidden && !is_hidden) row = concealed_row(*entry->column, row);
    if (row == mixed_row) return row;
    column.push_back(entry != nullptr ? (*entry->column)[row] : std::nullopt);
    return column.size() - 1;
  }

  void note(int64_t row) {
    if (!rows.empty() || row != count) {
      while (std::ssize(rows) < count) rows.push_back(std::ssize(rows));
      rows.push_back(row);
    }
    ++count;
  }

  Entry finish(const Structure& structure) && {
    Formula row = rows.empty() ? structure.numbering(axes) : structure.lookup(axes, std::move(rows));
    return {std::move(key),
            std::make_shared<const Column>(std::move(column)),
            {axes, sample_axes, std::move(row)},
            is_hidden};
  }
};

Metadata stacked_metadata(Samples samples, const Structure& structure) {
  std::vector<StackedColumn> columns;
  std::unordered_map<std::string, size_t> places;
  for (const Layout* sample : samples) {
    for (const Entry& entry : sample->metadata.entries(sample->structure)) {
      const auto [place, is_new] = places.try_emplace(entry.key, columns.size());
      if (is_new) columns.push_back({.key = entry.key, .is_hidden = true});
      if (!entry.is_hidden) columns[place->second].is_hidden = false;
      columns[place->second].axes |= to_stack(sample->structure, entry.placement.axes);
      columns[place->second].sample_axes |= to_stack(sample->structure, entry.placement.sample_axes);
    }
  }
  if (columns.empty()) return {};

  for (StackedColumn& column : columns) column.axes = structure.closure(column.axes);
  for (size_t index = 0; index < samples.size(); ++index) {
    const Structure& own = samples[index]->structure;
    for (const Entry& entry : samples[index]->metadata.entries(own)) columns[places.at(entry.key)].append(own, &entry);
    for (StackedColumn& column : columns) {
      if (column.samples_done == index) column.append(own, nullptr);
    }
  }
  std::vector<Entry> entries;
  entries.reserve(columns.size());
  for (StackedColumn& column : columns) entries.push_back(std::move(column).finish(structure));
  return Metadata(std::move(entries));
}

/// There is none if the samples have their spatial axes in different places.
std::optional<Geometry> stacked_geometry(Samples samples, const Structure& structure) {
  const auto has_geometry = [](const Layout* sample) { return sample->metadata.geometry() != nullptr; };
  if (std::none_of(samples.begin(), samples.end(), has_geometry)) return std::nullopt;
  StackedColumn column;
  std::vector<std::optional<Grid>> grids;
  std::optional<AxisSet> spatial;
  for (const Layout* sample : samples) {
    const std::optional<Grid>& grid = grids.emplace_back(grid_of(sample->structure, sample->metadata));
    if (!grid) continue;
    const AxisSet own = to_stack(sample->structure, grid->spatial_axes);
    if (spatial.value_or(own) != own) return std::nullopt;
    spatial = own;
    column.axes |= to_stack(sample->structure, grid->affines.placement.axes);
  }
  if (!spatial) return std::nullopt;
  column.axes = structure.closure(column.axes);
  for (size_t index = 0; index < samples.size(); ++index) {
    column.append(samples[index]->structure, grids[index] ? &grids[index]->affines : nullptr);
  }
  return geometry_of(structure, {std::move(column).finish(structure), *spatial});
}

int common_rank(Samples samples) {
  if (samples.empty()) fail(ErrorKind::value, "expected at least one tensor to stack, got none");
  const Structure& first = samples[0]->structure;
  for (size_t index = 1; index < samples.size(); ++index) {
    if (samples[index]->structure.rank() != first.rank()) {
      fail(ErrorKind::value, "expected equally many axes to stack, got shape {} at index 0 and {} at index {}",
           first.text(), samples[index]->structure.text(), index);
    }
  }
  return first.rank();
}

}  // namespace

Layout stacked(Samples samples, int axis, std::span<const int> ragged) {
  const int rank = common_rank(samples);
  if (rank == max_rank) fail(ErrorKind::value, "expected at most {} axes, got {}", max_rank, rank + 1);
  const int place = normalize_axis(axis, rank + 1);
  AxisSet marked = 0;
  for (const int number : axis_numbers(ragged, rank + 1)) {
    if (number <= place) {
      fail(ErrorKind::value, "expected ragged axes after the new axis {}, got axis {}", place, number);
    }
    marked |= only(number);
  }

  Structure structure;
  structure.push_back({new_axis, std::ssize(samples)});
  for (int number = 0; number < rank; ++number) {
    structure.push_back({number + 1, stacked_length(samples, number, contains(marked, number + 1), structure)});
  }
  Metadata metadata = stacked_metadata(samples, structure);
  metadata.set_geometry(stacked_geometry(samples, structure));
  if (place > 0) {
    std::vector<int> order(rank + 1);
    std::iota(order.begin(), order.end(), 0);
    std::rotate(order.begin(), order.begin() + 1, order.begin() + place + 1);
    std::optional<Structure> moved = try_arrange(structure, order);
    if (!moved) {
      fail(ErrorKind::value, "expected equal lengths before the new axis {}, got tensors that stack on axis 0 to {}",
           place, structure.text());
    }
    structure = std::move(*moved);
  }
  Layout result = contiguous_layout(std::move(structure), std::move(metadata));
  if (place > 0) widen_placements(result);
  return result;
}

}  // namespace serrate::tensor
