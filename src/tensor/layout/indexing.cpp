// What `x[...]` selects.

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/index_arrays.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {
namespace {

/// Applies indices axis by axis. Parents come first, so each length is known in the rows that were selected.
class Indexer {
 public:
  explicit Indexer(const Layout& source) : source_(source.structure), view_(source) {}

  void keep() { view_.keep(source_[next_++]); }
  void insert(AxisId id) { view_.add_axis({id, 1}); }

  void slice(const Slice& slice) {
    if (slice.step == 0) fail(ErrorKind::value, "expected a slice step other than 0");
    if (slice.step == 1 && slice.start.value_or(0) == 0 && !slice.stop) return keep();
    const Axis& axis = source_[next_++];
    const Formula length = view_.translate(axis.length);
    if (!length.is_constant()) return slice_rows(axis.id, length, slice);
    const Range range = clamp_slice(slice, length.constant());
    add_sliced(axis.id, range.count, range.start, slice.step, range.count > 1);
  }

  void select(int64_t index) {
    const Axis& axis = source_[next_];
    const Formula length = view_.translate(axis.length);
    const std::optional<int64_t> common = check_rows(index, length);
    view_.fix(axis.id, index >= 0 ? Formula(index) : (common ? Formula(*common) : length) + index);
    ++next_;
  }

  /// Adds the axes that the index arrays share.
  void insert(const Structure& array_axes) {
    for (const Axis& axis : array_axes) view_.add_axis(axis);
  }

  /// Takes these positions, a formula over the array axes, from each row.
  void gather(const Formula& index) {
    const Formula length = view_.translate(source_[next_].length);
    const Structure& structure = view_.structure();
    const AxisSet over = structure.closure(index.axes() | length.axes());
    bool from_end = false;
    structure.visit(over, [&](const Positions& positions) {
      Positions::Numbers indices;
      Positions::Numbers lengths;
      index.evaluate(positions, indices);
      length.evaluate(positions, lengths);
      for (int64_t i = 0; i < positions.count; ++i) {
        if (indices[i] < -lengths[i] || indices[i] >= lengths[i]) fail_index(indices[i], lengths[i], positions, i);
        from_end = from_end || indices[i] < 0;
      }
      return true;
    });
    if (!from_end) return view_.express(source_[next_++].id, index);
    std::vector<int64_t> indices = structure.tabulate(over, index);
    const std::vector<int64_t> lengths = structure.tabulate(over, length);
    for (size_t i = 0; i < indices.size(); ++i) indices[i] += indices[i] < 0 ? lengths[i] : 0;
    view_.express(source_[next_++].id, structure.lookup(over, std::move(indices)));
  }

  /// Takes the positions at which a mask of this structure is true: a formula for each of its axes.
  void mask(const Structure& mask, std::span<const Formula> positions) {
    check_mask(mask);
    for (const Formula& position : positions) view_.express(source_[next_++].id, position);
  }

  Selection finish(AxisSet array_axes) && {
    while (next_ < source_.rank()) keep();
    return {view_.finish(), view_.take_substitution(), array_axes};
  }

 private:
  void add_sliced(AxisId id, Formula length, Formula start, int64_t step, bool several) {
    view_.add_axis({id, std::move(length)});
    view_.step_along(id, id, std::move(start), step, several);
  }

  void slice_rows(AxisId id, const Formula& length, const Slice& slice) {
    const Structure& structure = view_.structure();
    const AxisSet parents = structure.closure(length.axes());
    std::vector<int64_t> counts = structure.tabulate(parents, length);
    std::vector<int64_t> starts(counts.size());
    std::optional<int64_t> first_start;
    bool starts_agree = true;
    int64_t longest = 0;
    for (size_t row = 0; row < counts.size(); ++row) {
      const Range range = clamp_slice(slice, counts[row]);
      starts[row] = range.start;
      counts[row] = range.count;
      if (range.count == 0) continue;
      if (!first_start) first_start = range.start;
      starts_agree = starts_agree && range.start == *first_start;
      longest = std::max(longest, range.count);
    }
    const Formula row = structure.numbering(parents);
    Formula start = starts_agree ? first_start.value_or(0) : Formula::lookup(Table(std::move(starts)), row);
    add_sliced(id, Formula::lookup(Table(std::move(counts)), row), std::move(start), slice.step, longest > 1);
  }

  /// Throws unless the next axes have the mask's lengths in every row that has been selected.
  void check_mask(const Structure& mask) const {
    Indexer ahead = *this;
    for (int number = 0; number < mask.rank(); ++number) ahead.keep();
    const Structure& structure = ahead.view_.structure();
    const AxisSet covered = structure.ids() & ~view_.structure().ids();
    if (structure.count(structure.parents(covered) & ~covered) == 0) return;
    const std::optional<Structure> own = try_arrange(structure, structure.numbers(covered));
    if (!own) {
      fail(ErrorKind::index, "expected a mask that fits every row from axis {} of shape {}, got one of shape {}", next_,
           source_.text(), mask.text());
    }
    check_mask_lengths(*own, mask, next_);
  }

  /// Throws unless every row has the index. Gives the rows' length if they have only one.
  std::optional<int64_t> check_rows(int64_t index, const Formula& length) const {
    const auto lacks_index = [index](int64_t available) { return index < -available || index >= available; };
    if (length.is_constant()) {
      if (lacks_index(length.constant())) fail_index(index, length.constant(), Positions{.count = 1}, 0);
      return length.constant();
    }
    int64_t shortest = std::numeric_limits<int64_t>::max();
    int64_t longest = 0;
    view_.structure().visit(view_.structure().closure(length.axes()), [&](const Positions& positions) {
      Positions::Numbers lengths;
      length.evaluate(positions, lengths);
      for (int64_t i = 0; i < positions.count; ++i) {
        if (lacks_index(lengths[i])) fail_index(index, lengths[i], positions, i);
        shortest = std::min(shortest, lengths[i]);
        longest = std::max(longest, lengths[i]);
      }
      return true;
    });
    if (shortest < longest) return std::nullopt;
    // If there are no rows, any length will do. `-index` makes a negative index come out as coordinate 0.
    return longest > 0 || index == std::numeric_limits<int64_t>::min() ? longest : -index;
  }

  /// Names the row as the source numbers it.
  [[noreturn]] void fail_index(int64_t index, int64_t length, const Positions& positions, int64_t which) const {
    Dims row;
    for (const int parent : source_.numbers(source_.parents(only(source_[next_].id)))) {
      Positions::Numbers coordinates;
      view_.translate(Formula::coordinate(source_[parent].id)).evaluate(positions, coordinates);
      row.push_back(coordinates[which]);
    }
    if (row.empty()) fail(ErrorKind::index, "index {} is out of range for axis {} of length {}", index, next_, length);
    fail(ErrorKind::index, "index {} is out of range for axis {} in row {}, of length {}", index, next_,
         row.size() == 1 ? std::to_string(row[0]) : shape_text(row), length);
  }

  const Structure& source_;
  ViewBuilder view_;
  int next_ = 0;
};

/// The number of axes that `...` stands for.
int64_t axes_left_over(const Structure& structure, std::span<const Index> indices) {
  int64_t consumed = 0;
  int64_t ellipses = 0;
  for (const Index& index : indices) {
    if (index.get<int64_t>() != nullptr || index.get<Slice>() != nullptr) ++consumed;
    if (const auto* array = index.get<Tensor>()) consumed += axes_covered(*array);
    if (index.get<Ellipsis>() != nullptr) ++ellipses;
  }
  if (ellipses > 1) fail(ErrorKind::index, "expected at most one ellipsis in an index, got {}", ellipses);
  if (consumed > structure.rank()) {
    fail(ErrorKind::index, "expected at most {} indices for shape {}, got {}", structure.rank(), structure.text(),
         consumed);
  }
  return structure.rank() - consumed;
}

/// As in NumPy, the array axes stand where the arrays do, or first if anything but integers lies between those.
size_t place_of_array_axes(std::span<const Index> indices) {
  const auto picks = [](const Index& index) {
    return index.get<Tensor>() != nullptr || index.get<int64_t>() != nullptr;
  };
  const auto first = std::find_if(indices.begin(), indices.end(), picks);
  const bool together = std::none_of(std::find_if_not(first, indices.end(), picks), indices.end(), picks);
  return together ? first - indices.begin() : 0;
}

}  // namespace

Range clamp_slice(const Slice& slice, int64_t length) {
  const bool forward = slice.step > 0;
  const int64_t lowest = forward ? 0 : -1;
  const auto place = [&](std::optional<int64_t> bound, int64_t fallback) {
    return bound ? std::clamp(*bound < 0 ? *bound + length : *bound, lowest, lowest + length) : fallback;
  };
  const int64_t start = place(slice.start, forward ? 0 : length - 1);
  const int64_t stop = place(slice.stop, forward ? length : -1);
  if (forward ? stop <= start : stop >= start) return {};
  if (slice.step == 1) return {start, stop - start};
  return {start, (stop - start + (forward ? -1 : 1)) / slice.step + 1};
}

Selection selected(const Layout& source, std::span<const Index> indices) {
  const int64_t left_over = axes_left_over(source.structure, indices);
  AxisSet taken = source.structure.ids();
  const IndexArrays arrays = read_index_arrays(indices, taken);
  const size_t array_place = arrays.axes.rank() > 0 ? place_of_array_axes(indices) : 0;
  std::span<const Formula> positions = arrays.positions;
  Indexer indexer(source);
  for (size_t place = 0; place < indices.size(); ++place) {
    const Index& index = indices[place];
    if (place == array_place) indexer.insert(arrays.axes);
    if (const auto* position = index.get<int64_t>()) {
      indexer.select(*position);
    } else if (const auto* slice = index.get<Slice>()) {
      indexer.slice(*slice);
    } else if (index.get<NewAxis>() != nullptr) {
      indexer.insert(take_free_id(taken));
    } else if (const auto* array = index.get<Tensor>()) {
      if (array->dtype() == DType::boolean) {
        indexer.mask(layout_of(*array).structure, positions.first(array->ndim()));
      } else if (array->ndim() == 0) {
        indexer.select(positions[0].constant());
      } else {
        indexer.gather(positions[0]);
      }
      positions = positions.subspan(std::max<int64_t>(axes_covered(*array), 1));
    } else {
      for (int64_t axis = 0; axis < left_over; ++axis) indexer.keep();
    }
  }
  return std::move(indexer).finish(arrays.axes.ids());
}

void for_each_position(const Layout& source, int number, FunctionRef<void(Layout&&)> take) {
  const Structure& structure = source.structure;
  const AxisId id = structure[number].id;
  const int64_t count = one_length(structure, number, "unbind");
  std::vector<Index> indices(number + 1, all);
  const auto view_at = [&](int64_t position) {
    indices.back() = position;
    return indexed(source, indices);
  };
  const Geometry* geometry = source.metadata.geometry();
  const AxisSet involved = structure.parents(structure.ids()) | source.offset.table_axes() |
                           source.metadata.placed_axes() | (geometry != nullptr ? geometry->spatial_axes() : 0);
  if (count == 0 || contains(involved, id)) {
    for (int64_t position = 0; position < count; ++position) take(view_at(position));
    return;
  }
  // The views differ only in where they start, so they share all else.
  const Layout first = view_at(0);
  const Formula stride = source.offset.stride(id);
  for (int64_t position = 0; position < count; ++position) {
    Layout view = first;
    // Adding `position × stride` directly would rebuild the offset's terms. As a quotient by 1 it is one new term.
    view.offset.add(Formula::of({.divisor = 1, .index = stride, .factor = position}));
    take(std::move(view));
  }
}

}  // namespace serrate::tensor
