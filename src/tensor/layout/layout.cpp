#include "tensor/layout/layout.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// Each ragged slice or merge nests one more table in a formula. Past this many they are worth folding into one, so
/// that a long chain of views stays as cheap as a short one. Slices of regular axes add none, and never get here.
bool has_piled_up(const Formula& before, const Formula& after) {
  constexpr int64_t comfortable_weight = 16;
  return after.weight() > std::max(comfortable_weight, before.weight());
}

bool moves_any(const Substitution& substitution, AxisSet axes) {
  for (; axes != 0; axes &= axes - 1) {
    const Formula coordinate = Formula::coordinate(std::countr_zero(axes));
    if (substitution(coordinate) != coordinate) return true;
  }
  return false;
}

}  // namespace

Layout contiguous_layout(Structure structure, Metadata metadata) {
  structure.remember_numbering();
  Formula offset = structure.numbering(structure.ids());
  return {std::move(structure), std::move(offset), std::move(metadata)};
}

void widen_placements(Layout& layout) {
  const Structure& structure = layout.structure;
  layout.metadata.move_placements(
      [&](Placement& placement) { placement.axes = column_axes(structure, placement.axes); });
  if (const Geometry* geometry = layout.metadata.geometry()) layout.metadata.set_geometry(*geometry);
}

ViewBuilder::ViewBuilder(const Layout& source) : source_(source) { structure_.reserve(source.structure.rank()); }

bool ViewBuilder::is_spatial(AxisId old_axis) const {
  const Geometry* geometry = source_.metadata.geometry();
  return geometry != nullptr && contains(geometry->spatial_axes(), old_axis);
}

void ViewBuilder::express(AxisId old_axis, Formula formula) {
  keeps_grid_ = keeps_grid_ && !is_spatial(old_axis);
  substitution_.replace(old_axis, std::move(formula));
}

void ViewBuilder::step_along(AxisId old_axis, AxisId new_axis, Formula start, int64_t step, bool several) {
  if (old_axis == new_axis && step == 1 && start == 0) return;
  if (is_spatial(old_axis)) moves_.push_back({old_axis, new_axis, start, step});
  start.add(Formula::coordinate(new_axis), several ? step : 1);
  substitution_.replace(old_axis, std::move(start));
}

void ViewBuilder::fix(AxisId old_axis, Formula position) {
  if (is_spatial(old_axis)) moves_.push_back({old_axis, std::nullopt, position, 1});
  substitution_.replace(old_axis, std::move(position));
}

void ViewBuilder::keep(const Axis& old_axis) {
  Formula length = translate(old_axis.length);
  if (has_piled_up(old_axis.length, length)) length = retabulate(structure_, length);
  add_axis({old_axis.id, std::move(length)});
}

Layout ViewBuilder::finish() { return finish(std::move(structure_)); }

Layout ViewBuilder::finish(Structure structure) {
  Layout view{std::move(structure), translate(source_.offset), source_.metadata};
  if (has_piled_up(source_.offset, view.offset)) view.offset = retabulate(view.structure, view.offset);
  if (view.metadata.empty()) return view;
  if (!keeps_grid_) view.metadata.set_geometry(std::nullopt);
  const bool moves_placements = moves_any(substitution_, view.metadata.placed_axes());
  if (moves_placements) {
    view.metadata.move_placements([&](Placement& placement) {
      if (placement.axes == 0) return;
      Formula row = translate(placement.row);
      placement.axes = substitution_.image(placement.axes);
      placement.sample_axes = substitution_.image(placement.sample_axes);
      if (has_piled_up(placement.row, row)) row = retabulate(structure_of(view.structure, placement), row);
      placement.row = std::move(row);
    });
  }
  const Geometry* geometry = view.metadata.geometry();
  if (geometry != nullptr && (!moves_.empty() || (geometry->batch_axes() & geometry->spatial_axes()) != 0)) {
    view.metadata.set_geometry(moved_geometry(view));
  }
  return view;
}

std::optional<Geometry> ViewBuilder::moved_geometry(const Layout& view) const {
  Geometry geometry = *view.metadata.geometry();
  std::array<const Move*, 3> moves{};
  for (size_t index = 0; index < moves.size(); ++index) {
    std::optional<AxisId>& axis = geometry.directions[index].axis;
    const auto move = std::find_if(moves_.begin(), moves_.end(), [&](const Move& one) { return one.old_axis == axis; });
    if (move == moves_.end()) continue;
    moves[index] = &*move;
    axis = move->new_axis;
  }
  for (size_t index = 0; index < moves.size(); ++index) {
    if (moves[index] == nullptr) continue;
    Geometry::Direction& direction = geometry.directions[index];
    const Formula before = direction.origin.row;
    if (!shift_origin(geometry, index, view.structure, moves[index]->start)) return std::nullopt;
    if (has_piled_up(before, direction.origin.row)) {
      direction.origin.row = retabulate(structure_of(view.structure, direction.origin), direction.origin.row);
    }
    // A step can overflow only if it leaves a single position, and then its size does not matter.
    int64_t step = 0;
    if (!__builtin_mul_overflow(direction.step, moves[index]->step, &step)) direction.step = step;
  }
  return geometry;
}

std::vector<int> axis_numbers(std::span<const int> axes, int rank) {
  std::vector<int> numbers;
  numbers.reserve(axes.size());
  for (const int axis : axes) {
    const int number = normalize_axis(axis, rank);
    if (std::find(numbers.begin(), numbers.end(), number) != numbers.end()) {
      fail(ErrorKind::value, "expected each axis once, got axis {} twice in {}", number, numbers_text(axes));
    }
    numbers.push_back(number);
  }
  return numbers;
}

Layout permuted(const Layout& source, std::span<const int> axes) {
  const int rank = source.structure.rank();
  if (std::ssize(axes) != rank) {
    fail(ErrorKind::value, "expected {} axes to permute shape {}, got {}", rank, source.structure.text(),
         numbers_text(axes));
  }
  // Formulas name axes by identity, so only the order changes.
  Layout view{arrange(source.structure, axis_numbers(axes, rank), "move an axis before its parent"), source.offset,
              source.metadata};
  if (!view.metadata.empty() && has_shed_parents(source.structure, view.structure)) widen_placements(view);
  return view;
}

Layout renumbered(const Layout& source) {
  ViewBuilder view(source);
  for (int number = 0; number < source.structure.rank(); ++number) {
    view.add_axis({number, view.translate(source.structure[number].length)});
    view.step_along(source.structure[number].id, number);
  }
  return view.finish();
}

Layout sliced_rows(const Layout& source, int number, Formula start, Formula length) {
  ViewBuilder view(source);
  for (int earlier = 0; earlier < number; ++earlier) view.keep(source.structure[earlier]);
  const AxisId id = source.structure[number].id;
  view.add_axis({id, std::move(length)});
  view.step_along(id, id, std::move(start));
  for (int later = number + 1; later < source.structure.rank(); ++later) view.keep(source.structure[later]);
  Layout result = view.finish();
  widen_placements(result);
  return result;
}

Layout split_into_rows(const Layout& source, const Structure& rows, Table starts, Table lengths) {
  const int64_t last = lengths.size - 1;
  const bool covers_axis = starts[0] == 0 && source.structure[0].length == starts[last] + lengths[last];
  ViewBuilder view(source);
  AxisSet taken = source.structure.ids();
  Substitution rename;
  for (const Axis& axis : rows) {
    const AxisId id = take_free_id(taken);
    view.add_axis({id, rename(axis.length)});
    rename.replace(axis.id, Formula::coordinate(id));
  }
  const Formula row = view.structure().numbering(view.structure().ids());
  const AxisId cut = source.structure[0].id;
  view.add_axis({cut, Formula::lookup(std::move(lengths), row)});
  view.express(cut, Formula::lookup(std::move(starts), row) + Formula::coordinate(cut));
  for (int number = 1; number < source.structure.rank(); ++number) view.keep(source.structure[number]);

  // If the rows cover the whole axis, the elements keep their order, and the source's numbering can be reused.
  Structure structure = view.structure();
  if (covers_axis) {
    const AxisSet old_axes = source.structure.ids();
    structure.remember_numbering(view.translate(source.structure.numbering(old_axes)),
                                 source.structure.count(old_axes));
  }
  return view.finish(std::move(structure));
}

Layout reduced(const Layout& source, AxisSet axes, bool keepdims) {
  Structure kept = arrange(source.structure, source.structure.numbers(~axes), "reduce a parent axis alone");
  if (keepdims) {
    Structure structure;
    structure.reserve(source.structure.rank());
    int next = 0;
    for (const Axis& axis : source.structure) {
      structure.push_back(contains(axes, axis.id) ? Axis{axis.id, 1} : kept[next++]);
    }
    kept = std::move(structure);
  }
  Layout result = contiguous_layout(std::move(kept), source.metadata.without_axes(source.structure, axes));
  if (!result.metadata.empty() && has_shed_parents(source.structure, result.structure)) widen_placements(result);
  return result;
}

}  // namespace serrate::tensor
