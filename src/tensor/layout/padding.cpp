// The layout of a padded tensor.

#include <algorithm>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {
namespace {

int64_t longest_length(const Structure& structure, const Axis& axis) {
  int64_t longest = 0;
  structure.visit(structure.parents(only(axis.id)), [&](const Positions& positions) {
    Positions::Numbers lengths;
    axis.length.evaluate(positions, lengths);
    longest = std::max(longest, *std::max_element(lengths.begin(), lengths.begin() + positions.count));
    return true;
  });
  return longest;
}

Structure padded_structure(const Structure& source, const std::optional<Shape>& shape) {
  if (shape && std::ssize(*shape) != source.rank()) {
    fail(ErrorKind::value, "expected {} lengths to pad shape {} to, got {}", source.rank(), source.text(),
         shape->size());
  }
  Structure result;
  for (int number = 0; number < source.rank(); ++number) {
    const int64_t longest = longest_length(source, source[number]);
    const int64_t length = shape ? (*shape)[number].value_or(longest) : longest;
    if (length < longest) {
      fail(ErrorKind::value, "expected a length of at least {} to pad axis {} to, got {}", longest, number, length);
    }
    result.push_back({source[number].id, length});
  }
  return result;
}

/// For each position of `source`, its row-major number on the same axes of `target`.
Formula destination(const Structure& source, const Structure& target, Side side) {
  const std::vector<int> numbers = target.numbers(source.ids());
  Substitution shift;
  for (int number = 0; side == Side::left && number < source.rank(); ++number) {
    const Axis& axis = source[number];
    shift.replace(axis.id, Formula::coordinate(axis.id) + target[numbers[number]].length - axis.length);
  }
  return shift(target.numbering(source.ids()));
}

/// A column on a padded axis moves with the data, and the fill lacks the entry.
void pad_column(Placement& placement, const Structure& source, const Structure& target, Side side) {
  const Structure own = structure_of(source, placement);
  const int64_t count = target.count(placement.axes);
  if (own.is_regular() && own.count(own.ids()) == count) return;

  std::vector<int64_t> rows(count, no_row);
  const std::vector<int64_t> old_rows = own.tabulate(own.ids(), placement.row);
  const std::vector<int64_t> places = own.tabulate(own.ids(), destination(own, target, side));
  for (size_t index = 0; index < places.size(); ++index) rows.at(places[index]) = old_rows[index];
  placement.row = target.lookup(placement.axes, std::move(rows));
  placement.sample_axes = placement.axes;
}

/// Fill before the elements moves the first voxel away from them.
std::optional<Geometry> geometry_padded_on_left(Geometry geometry, const Structure& source, const Structure& target) {
  for (int number = 0; number < source.rank(); ++number) {
    for (size_t index = 0; index < geometry.directions.size(); ++index) {
      if (geometry.directions[index].axis != source[number].id) continue;
      if (!shift_origin(geometry, index, source, source[number].length - target[number].length)) return std::nullopt;
    }
  }
  return geometry;
}

}  // namespace

Padded padded(const Layout& source, const PadOptions& options) {
  Layout result = contiguous_layout(padded_structure(source.structure, options.shape),
                                    source.metadata.with_entries(source.metadata.entries(source.structure)));
  if (const Geometry* geometry = source.metadata.geometry(); geometry != nullptr && options.side == Side::left) {
    result.metadata.set_geometry(geometry_padded_on_left(*geometry, source.structure, result.structure));
  }
  result.metadata.move_placements(
      [&](Placement& placement) { pad_column(placement, source.structure, result.structure, options.side); });
  Formula offset = destination(source.structure, result.structure, options.side);
  return {std::move(result), std::move(offset)};
}

}  // namespace serrate::tensor
