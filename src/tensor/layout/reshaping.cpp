// A reshape expresses each old coordinate as a digit of the new row-major position. Where the divisions cancel in
// the offset it is a view, and where they cancel in a column's rows the column leaves those axes.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "base/fail.h"
#include "tensor/geometry/merged_axes.h"
#include "tensor/layout/by_value.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {
namespace {

Dims resolve_shape(std::span<const int64_t> wanted, const Dims& old_shape) {
  const int64_t count = element_count(old_shape);
  Dims shape(wanted);
  int64_t* unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::any_of(shape.begin(), shape.end(), [](int64_t length) { return length < 0; })) {
    fail(ErrorKind::value, "expected lengths of at least 0 and at most one -1, got shape {}", shape_text(wanted));
  }
  const int64_t known = element_count(shape);
  if (unknown != shape.end() && known > 0) *unknown = count / known;
  if (element_count(shape) != count || (unknown != shape.end() && known == 0)) {
    fail(ErrorKind::value, "cannot reshape {}, with {} elements, into {}", shape_text(old_shape), count,
         shape_text(wanted));
  }
  return shape;
}

/// `floor(index / divisor)` on as few axes as arithmetic can show. `shape` is indexed by `AxisId`.
Formula divide(const Formula& index, int64_t divisor, const Dims& shape) {
  if (!index.is_linear()) return Formula::quotient(index, divisor);
  const Dims& strides = index.strides();
  Formula whole;
  std::vector<AxisId> rest;
  for (AxisId axis = 0; axis < std::ssize(strides); ++axis) {
    if (shape[axis] == 1) continue;
    if (strides[axis] % divisor == 0) {
      whole.add(Formula::coordinate(axis), strides[axis] / divisor);
    } else {
      rest.push_back(axis);
    }
  }
  std::sort(rest.begin(), rest.end(), [&](AxisId a, AxisId b) { return std::abs(strides[a]) > std::abs(strides[b]); });

  // The axes with large strides move in multiples of `unit`. The others cannot matter once they stay within one.
  Formula coarse;
  int64_t unit = divisor;
  for (size_t taken = 0;; ++taken) {
    int64_t lowest = index.constant();
    int64_t highest = index.constant();
    for (const AxisId axis : std::span(rest).subspan(taken)) {
      (strides[axis] < 0 ? lowest : highest) += strides[axis] * (shape[axis] - 1);
    }
    if (floor_quotient(lowest, unit) == floor_quotient(highest, unit)) {
      return whole + Formula::quotient(coarse + lowest, divisor);
    }
    coarse.add(Formula::coordinate(rest[taken]), strides[rest[taken]]);
    unit = std::gcd(unit, strides[rest[taken]]);
  }
}

/// Divides afresh wherever an earlier reshape left a quotient, so that a split undoes a merge.
Formula simplify(const Formula& formula, const Dims& shape) {
  Formula result = Formula::linear(formula.constant(), formula.strides());
  for (const auto& term : formula.terms()) {
    Formula index = simplify(term->index, shape);
    if (term->divisor != 0 && term->factor.is_constant()) {
      result.add(divide(index, term->divisor, shape), term->factor.constant());
    } else {
      result.add(Formula::of({term->table, term->divisor, std::move(index), simplify(term->factor, shape)}));
    }
  }
  return result;
}

bool varies_along(const Formula& row, AxisId axis, const Structure& structure, const Dims& shape) {
  // A few probes usually settle it, where a scan in row-major order would first cross all the later axes.
  Dims position(shape.size());
  for (position[axis] = shape[axis] - 1; position[axis] > 0; position[axis] /= 2) {
    if (row.at(position) != row.at({})) return true;
  }
  return constant_value(structure, row - row.at_origin_of(only(axis))) != 0;
}

/// A row that does not vary goes to `fallback`.
void move_to_fewest_axes(Placement& placement, const Structure& structure, const Dims& shape, AxisSet fallback) {
  Formula row = simplify(placement.row, shape);
  for (const Axis& axis : structure) {
    if (contains(row.axes(), axis.id) && !varies_along(row, axis.id, structure, shape)) {
      row = row.at_origin_of(only(axis.id));
    }
  }
  const AxisSet axes = row.is_constant() ? fallback : row.axes();
  placement = {axes, axes, std::move(row)};
}

/// For each old axis that is spatial, the new one with the same positions, or -1 if it is split or merged.
Dims match_spatial_axes(const Layout& source, const Dims& old_shape, const Dims& shape) {
  Dims matches(old_shape.size(), -1);
  if (source.metadata.geometry() == nullptr || source.metadata.geometry()->is_merged()) return matches;
  const Dims old_strides = contiguous_strides(old_shape);
  const Dims strides = contiguous_strides(shape);
  int64_t next = std::ssize(shape) - 1;
  for (int number = source.structure.rank() - 1; number >= 0; --number) {
    if (!contains(source.metadata.geometry()->spatial_axes(), source.structure[number].id)) continue;
    while (next >= 0 && (shape[next] != old_shape[number] || strides[next] != old_strides[number])) --next;
    if (next >= 0) matches[number] = next--;
  }
  return matches;
}

/// An old axis of length 1 is no new axis at all, so the source says which placements are columns.
void narrow_reshaped_columns(Layout& result, Metadata before, const Dims& shape) {
  std::vector<bool> is_column;
  before.move_placements([&](const Placement& placement) { is_column.push_back(placement.axes != 0); });
  const Geometry* geometry = result.metadata.geometry();
  const AxisSet not_spatial = result.structure.ids() & ~(geometry != nullptr ? geometry->spatial_axes() : 0);
  const size_t of_entries = is_column.size() - (geometry != nullptr ? 1 + geometry->directions.size() : 0);
  size_t index = 0;
  result.metadata.move_placements([&](Placement& placement) {
    const AxisSet allowed = index < of_entries ? result.structure.ids() : not_spatial;
    if (is_column[index++]) move_to_fewest_axes(placement, result.structure, shape, allowed & -allowed);
  });
}

/// Without axes the directions are not the view's concern, while the placements still move with it.
Geometry without_direction_axes(Geometry geometry) {
  for (Geometry::Direction& direction : geometry.directions) direction.axis.reset();
  return geometry;
}

Layout reshape_by_digits(Layout source, const Dims& old_shape, const Dims& shape) {
  const Dims matches = match_spatial_axes(source, old_shape, shape);
  std::optional<Geometry> regrouped;
  if (const Geometry* geometry = source.metadata.geometry()) {
    const auto kept = std::count_if(matches.begin(), matches.end(), [](int64_t match) { return match >= 0; });
    if (kept < std::popcount(geometry->spatial_axes())) {
      regrouped = regrouped_geometry(source, old_shape, shape);
      source.metadata.set_geometry(regrouped ? std::optional(without_direction_axes(*regrouped)) : std::nullopt);
    }
  }
  ViewBuilder view(source);
  const Formula flat = Formula::linear(0, contiguous_strides(shape));
  const Dims old_strides = contiguous_strides(old_shape);
  const AxisSet read = source.offset.axes() | source.metadata.placed_axes();
  for (int number = 0; number < source.structure.rank(); ++number) {
    const AxisId id = source.structure[number].id;
    if (matches[number] >= 0) {
      view.step_along(id, static_cast<AxisId>(matches[number]));
    } else if (contains(read, id)) {
      Formula digit = divide(flat, old_strides[number], shape);
      if (number > 0) digit.add(divide(flat, old_strides[number - 1], shape), -old_shape[number]);
      view.express(id, std::move(digit));
    }
  }
  Layout result = view.finish(Structure(shape));
  if (regrouped && result.metadata.geometry() != nullptr) {
    regrouped->placement = result.metadata.geometry()->placement;
    result.metadata.set_geometry(std::move(regrouped));
  }
  if (!result.metadata.empty()) narrow_reshaped_columns(result, std::move(source.metadata), shape);
  return result;
}

/// No position holds any data. Columns stay on leading axes that do not change, and else go to an empty one.
Layout reshape_empty(const Layout& source, const Dims& old_shape, const Dims& shape) {
  Layout result = contiguous_layout(Structure(shape));
  const auto unchanged = std::mismatch(shape.begin(), shape.end(), old_shape.begin(), old_shape.end()).first;
  const AxisSet empty_axis = only(static_cast<AxisId>(std::find(shape.begin(), shape.end(), 0) - shape.begin()));
  std::vector<Entry> entries = source.metadata.entries(source.structure);
  for (Entry& entry : entries) {
    const std::vector<int> numbers = source.structure.numbers(entry.placement.axes);
    if (numbers.empty() || numbers.back() < unchanged - shape.begin()) {
      entry = transfer_entries(source.structure, {entry}, result.structure)[0];
    } else {
      entry.placement = {empty_axis, empty_axis, 0};
    }
  }
  result.metadata = Metadata(std::move(entries));
  return result;
}

}  // namespace

Reshaped reshaped(const Layout& source, std::span<const int64_t> wanted) {
  const Dims old_shape = rectangular_shape(source.structure, "reshape");
  const Dims shape = resolve_shape(wanted, old_shape);
  if (element_count(shape) == 0) return {reshape_empty(source, old_shape, shape), true};

  if (source.structure.is_numbering(source.offset)) {
    Layout result = reshape_by_digits({source.structure, 0, source.metadata}, old_shape, shape);
    return {contiguous_layout(std::move(result.structure), std::move(result.metadata)), true};
  }
  const std::optional<Formula> strided = linear_form(source.structure, old_shape, source.offset);
  Layout result = reshape_by_digits({source.structure, strided.value_or(0), source.metadata}, old_shape, shape);
  if (strided && result.offset.is_linear()) return {std::move(result), true};
  return {contiguous_layout(std::move(result.structure), std::move(result.metadata)), false};
}

}  // namespace serrate::tensor
