// The layout of a concatenation, and its elements. Throughout, an axis's identity is its number.

#include <algorithm>
#include <unordered_map>

#include "base/fail.h"
#include "base/parallel.h"
#include "tensor/elements.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"
#include "tensor/metadata/mixing.h"
#include "tensor/promotion.h"

namespace serrate::tensor {
namespace {

/// One key's entry in each part, if it has one.
using Entries = std::vector<std::optional<Entry>>;

/// Turns a formula over the result into one over the part that begins at `start`.
Formula within_part(const Formula& formula, AxisId axis, const Formula& start) {
  Substitution shift;
  shift.replace(axis, start + Formula::coordinate(axis));
  return shift(formula);
}

void check_parts(std::span<const Layout> parts, int axis) {
  const Structure& first = parts[0].structure;
  for (size_t index = 1; index < parts.size(); ++index) {
    const Structure& other = parts[index].structure;
    if (other.rank() != first.rank()) {
      fail(ErrorKind::value, "expected equally many axes to concatenate, got shape {} at index 0 and {} at index {}",
           first.text(), other.text(), index);
    }
    if (const auto mismatch = compare_lengths(first.leading(axis), other.leading(axis))) {
      fail(ErrorKind::value, "expected equal lengths before axis {}, got {} at index 0 and {} at index {} on axis {}",
           axis, mismatch->first, mismatch->second, index, mismatch->number);
    }
  }
}

class Concatenator {
 public:
  Concatenator(std::span<const Layout> parts, int axis)
      : parts_(parts), axis_(axis), structure_(parts[0].structure.leading(axis)) {
    add_joined_axis();
    for (int number = axis + 1; number < parts[0].structure.rank(); ++number) {
      structure_.push_back({number, later_length(number)});
    }
  }

  Concatenated finish(GridClash on_clash) && {
    Metadata metadata(joined_entries());
    add_geometry(metadata, on_clash);
    return {contiguous_layout(std::move(structure_), std::move(metadata)), std::move(starts_)};
  }

 private:
  /// Closed in the result and in every part.
  AxisSet closure(AxisSet axes) const {
    AxisSet closed = structure_.closure(axes);
    for (const Layout& part : parts_) closed = part.structure.closure(closed);
    return closed == axes ? axes : closure(closed);
  }

  AxisSet parents(AxisId axis) const {
    AxisSet found = 0;
    for (const Layout& part : parts_) found |= part.structure[axis].length.axes();
    return closure(found);
  }

  void add_joined_axis() {
    const AxisSet rows = parents(axis_);
    std::vector<int64_t> totals(structure_.count(rows));
    for (const Layout& part : parts_) {
      starts_.push_back(structure_.lookup(rows, totals));
      const std::vector<int64_t> lengths = structure_.tabulate(rows, part.structure[axis_].length);
      std::transform(totals.begin(), totals.end(), lengths.begin(), totals.begin(), checked_add);
    }
    structure_.push_back({axis_, structure_.lookup(rows, std::move(totals))});
  }

  /// One table from each part's numbers for its own positions of `axes`, which include the joined axis.
  Formula joined_table(AxisSet axes, FunctionRef<std::vector<int64_t>(size_t)> numbers_of) const {
    const Formula place = structure_.numbering(axes);
    std::vector<int64_t> table(structure_.count(axes));
    for (size_t index = 0; index < parts_.size(); ++index) {
      const std::vector<int64_t> places =
          parts_[index].structure.tabulate(axes, within_part(place, axis_, starts_[index]));
      const std::vector<int64_t> numbers = numbers_of(index);
      for (size_t i = 0; i < places.size(); ++i) table.at(places[i]) = numbers[i];
    }
    return Formula::lookup(Table(std::move(table)), place);
  }

  Formula later_length(int number) const {
    const Formula& first = parts_[0].structure[number].length;
    const AxisSet rows = parents(number);
    const auto agrees = [&](const Layout& part) {
      const Formula& own = part.structure[number].length;
      return own == first || structure_.tabulate(rows, own) == structure_.tabulate(rows, first);
    };
    if (!contains(rows, axis_) && std::all_of(parts_.begin(), parts_.end(), agrees)) return first;
    const AxisSet axes = closure(rows | only(axis_));
    return joined_table(axes, [&](size_t index) {
      return parts_[index].structure.tabulate(axes, parts_[index].structure[number].length);
    });
  }

  AxisSet axes_of(const Entries& entries) const {
    AxisSet axes = 0;
    for (const std::optional<Entry>& entry : entries) axes |= entry ? entry->placement.axes : 0;
    return closure(axes);
  }

  Entry joined_column(std::string key, const Entries& entries) const {
    Placement placement{closure(axes_of(entries) | only(axis_)), only(axis_)};
    const bool is_hidden = std::ranges::all_of(entries, [](const auto& entry) { return !entry || entry->is_hidden; });
    // Parts of one tensor still share its column, and then only their rows need joining.
    const bool shared = std::all_of(entries.begin(), entries.end(), [&](const std::optional<Entry>& entry) {
      return entry && entry->column == entries[0]->column;
    });
    Column column;
    placement.row = joined_table(placement.axes, [&](size_t index) {
      const std::optional<Entry>& entry = entries[index];
      std::vector<int64_t> rows =
          parts_[index].structure.tabulate(placement.axes, entry ? entry->placement.row : no_row);
      if (!entry) return rows;
      if (entry->is_hidden && !is_hidden) {
        for (int64_t& row : rows) row = concealed_row(*entry->column, row);
      }
      if (!shared) column.take(*entry->column, rows);
      placement.sample_axes |= entry->placement.sample_axes;
      return rows;
    });
    return {std::move(key), shared ? entries[0]->column : std::make_shared<const Column>(std::move(column)),
            std::move(placement), is_hidden};
  }

  std::vector<Entry> joined_entries() const {
    std::vector<std::string> keys;
    std::unordered_map<std::string, Entries> by_key;
    for (size_t index = 0; index < parts_.size(); ++index) {
      for (Entry& entry : parts_[index].metadata.entries(parts_[index].structure)) {
        const auto [place, is_new] = by_key.try_emplace(entry.key, parts_.size());
        if (is_new) keys.push_back(entry.key);
        place->second[index] = std::move(entry);
      }
    }
    std::vector<Entry> joined;
    for (const std::string& key : keys) {
      const Entries& entries = by_key.at(key);
      const auto equal = [&](const auto& entry) { return entry && equal_entries(structure_, *entries[0], *entry); };
      const bool stays = !contains(axes_of(entries), axis_) && std::all_of(entries.begin(), entries.end(), equal);
      joined.push_back(stays ? *entries[0] : joined_column(key, entries));
    }
    return joined;
  }

  /// Samples each bring a grid of their own, while channels must share one. Axis 0 counts samples if there is another
  /// axis left for the channels.
  void add_geometry(Metadata& result, GridClash on_clash) const {
    Entries affines(parts_.size());
    std::vector<const Metadata*> with_grid;
    AxisSet spatial = 0;
    for (size_t index = 0; index < parts_.size(); ++index) {
      std::optional<Grid> grid = grid_of(parts_[index].structure, parts_[index].metadata);
      if (!grid) continue;
      if (!with_grid.empty() && grid->spatial_axes != spatial) return;
      spatial = grid->spatial_axes;
      with_grid.push_back(&parts_[index].metadata);
      affines[index] = std::move(grid->affines);
    }
    if (with_grid.empty() || contains(spatial, axis_)) return;
    if (!contains(axes_of(affines), axis_)) {
      const bool joins_samples = axis_ == 0 && (spatial == 0 || structure_.rank() - std::popcount(spatial) > 1);
      const auto equal = [&](const auto& entry) { return entry && equal_entries(structure_, *affines[0], *entry); };
      if (!joins_samples) share_mixed_grids(result);
      if (!joins_samples || std::all_of(affines.begin(), affines.end(), equal)) {
        return join_geometry(structure_, result, with_grid, on_clash);
      }
    }
    result.set_geometry(geometry_of(structure_, {joined_column("affine", affines), spatial}));
  }

  /// Channels have one grid, so one channel from mixed grids takes it from all.
  void share_mixed_grids(Metadata& result) const {
    std::optional<Entry> note = result.find(structure_, mixed_grid_key);
    if (note) result.put(structure_, fold_entries(structure_, {std::move(*note)}, only(axis_))[0]);
  }

  std::span<const Layout> parts_;
  AxisId axis_;
  Structure structure_;
  std::vector<Formula> starts_;
};

}  // namespace

Concatenated concatenated(std::span<const Layout> parts, int axis, GridClash on_clash) {
  if (parts.empty()) fail(ErrorKind::value, "expected at least one tensor to concatenate, got none");
  if (parts[0].structure.rank() == 0) fail(ErrorKind::value, "expected an axis to concatenate along, got shape ()");
  const int number = normalize_axis(axis, parts[0].structure.rank());
  check_parts(parts, number);
  return Concatenator(parts, number).finish(on_clash);
}

}  // namespace serrate::tensor

namespace serrate {

Tensor concat(const std::vector<Tensor>& tensors, int axis) {
  std::vector<tensor::Layout> parts;
  parts.reserve(tensors.size());
  DType dtype = DType::boolean;
  for (const Tensor& part : tensors) {
    parts.push_back(renumbered(tensor::layout_of(part)));
    dtype = tensor::promote(dtype, part.dtype());
  }
  tensor::Concatenated joined = concatenated(parts, axis);
  Tensor result = allocate_tensor(dtype, std::move(joined.layout));
  const tensor::Elements out = tensor::elements_of(result);
  const int number = normalize_axis(axis, result.ndim());
  // Many parts share the threads; a few come in turn, so that each can use them all.
  parallel_for(std::ssize(parts), 64, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const Tensor& part = tensors[index];
      copy_elements(parts[index].structure,
                    {out.data, dtype, tensor::within_part(out.offset, number, joined.starts[index])},
                    {tensor::Access::data(part).get(), part.dtype(), parts[index].offset});
    }
  });
  return result;
}

}  // namespace serrate
