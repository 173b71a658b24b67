#include "onnx/control/sequences.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "graph/budget.h"

namespace serrate::onnx {
namespace {

using graph::Builder;
using Kind = Form::Kind;

ValueId unsqueezed(Builder& graph, ValueId x) { return graph.add("unsqueeze", {x, graph.integers({0})}); }
ValueId joined(Builder& graph, const ValueIds& parts) { return graph.add("concat", parts, {{"axis", 0}}); }
ValueId flat(Builder& graph, ValueId x) { return graph.add("reshape", {x, graph.integers({-1})}); }
ValueId shape_row(Builder& graph, ValueId x) { return unsqueezed(graph, graph.add("shape", {x})); }

Form form_of_one(const Builder& graph, ValueId item) {
  return item >= 0 ? Form{Kind::sequence, graph[item].dtype, known_lengths(graph[item].shape)} : Form{};
}

Form form_of(const Builder& graph, const Sequence& sequence) {
  if (!sequence.items) return {Kind::sequence, graph[sequence.elements].dtype, sequence.lengths};
  graph::spend_steps(std::ssize(*sequence.items) / 16);
  Form common{Kind::empty_sequence};
  for (const ValueId item : *sequence.items) common = common_form(common, form_of_one(graph, item)).value_or(Form{});
  return common;
}

/// The same tensors as elements and shapes, with room for others of the form `others`.
Sequence as_table(Builder& graph, const Sequence& sequence, const Form& others = {Kind::empty_sequence}) {
  const Form form = common_form(form_of(graph, sequence), others).value_or(Form{});
  if (form.kind == Kind::empty_sequence) fail(ErrorKind::index, "the sequence is empty");
  if (form.kind != Kind::sequence) {
    fail(ErrorKind::value, "a sequence that changes at run time must hold tensors of one type and rank");
  }
  if (!sequence.items) return {std::nullopt, sequence.elements, sequence.shapes, form.lengths};
  ValueIds elements{graph.constant(Constant::empty(form.dtype, {0}))};
  ValueIds shapes{graph.constant(Constant::empty(DType::int64, {0, std::ssize(form.lengths)}))};
  for (const ValueId item : *sequence.items) {
    elements.push_back(flat(graph, item));
    shapes.push_back(shape_row(graph, item));
  }
  return {std::nullopt, joined(graph, elements), joined(graph, shapes), form.lengths};
}

/// From the start. A position and a length that are known give a constant.
ValueId checked_position(Builder& graph, const Sequence& sequence, ValueId position, bool takes_end) {
  const ValueId given = as_scalar(graph, position, DType::int64, "position");
  const ValueId checked =
      graph.add("position", {given, length_of(graph, sequence)}, {{"takes_end", takes_end ? 1 : 0}});
  graph.rely_on_shape(checked);
  return graph[given].scalar().value_or(-1) >= 0 ? given : checked;
}

/// How many elements the tensors from `first` up to `last` have.
ValueId count_between(Builder& graph, const Sequence& table, ValueId first, ValueId last) {
  const ValueId shapes = slice_along(graph, table.shapes, 0, first, last);
  const ValueId counts = graph.add("reduce_prod", {shapes, graph.integers({1})}, {{"keepdims", 0}});
  return graph.add("reduce_sum", {counts, graph.integers({0})}, {{"keepdims", 0}});
}

/// Where the elements of the tensor at that place start.
ValueId offset_of(Builder& graph, const Sequence& table, ValueId place) {
  return count_between(graph, table, integer(graph, 0), place);
}

/// The same in less time for a place near the end, as where a loop reads what it has appended last.
ValueId offset_from_end(Builder& graph, const Sequence& table, ValueId place) {
  const ValueId after = count_between(graph, table, place, length_of(graph, table));
  return graph.add("sub", {length_along(graph, table.elements, 0), after});
}

/// With the tensors from `first` to `last` replaced by `item`, or by none.
Sequence replaced(Builder& graph, const Sequence& table, ValueId first, ValueId last, ValueId item) {
  const auto around = [&](ValueId whole, ValueId start, ValueId end, auto middle) {
    ValueIds parts{slice_along(graph, whole, 0, integer(graph, 0), start)};
    if (item != graph::omitted) parts.push_back(middle(graph, item));
    parts.push_back(slice_along(graph, whole, 0, end, integer(graph, std::numeric_limits<int64_t>::max())));
    return joined(graph, parts);
  };
  return {std::nullopt, around(table.elements, offset_of(graph, table, first), offset_of(graph, table, last), flat),
          around(table.shapes, first, last, shape_row), table.lengths};
}

ValueId next(Builder& graph, ValueId place) { return graph.add("add", {place, integer(graph, 1)}); }

std::optional<int64_t> known_place(const Builder& graph, const Sequence& sequence, ValueId place) {
  const std::optional<Dims> known = graph[place].known_integers();
  return sequence.items && known ? std::optional((*known)[0]) : std::nullopt;
}

/// Each edit copies the list, so many edits to a long list would take quadratic memory.
std::optional<int64_t> editable_place(const Builder& graph, const Sequence& sequence, ValueId place) {
  const std::optional<int64_t> known = known_place(graph, sequence, place);
  return known && std::ssize(*sequence.items) <= most_listed_items ? known : std::nullopt;
}

}  // namespace

Form form_of(const Builder& graph, const Context& context, ValueId id) {
  if (id >= 0) return {Kind::tensor, graph[id].dtype, Dims(graph[id].rank(), -1)};
  if (const auto* sequence = context.find<Sequence>(id)) return form_of(graph, *sequence);
  return {context.find<Nothing>(id) != nullptr ? Kind::nothing : Kind::other};
}

std::optional<Form> common_form(const Form& a, const Form& b) {
  if (a.kind == Kind::empty_sequence && b.kind == Kind::sequence) return b;
  if (b.kind == Kind::empty_sequence && a.kind == Kind::sequence) return a;
  if (a.kind != b.kind || a.kind == Kind::other || a.dtype != b.dtype || a.lengths.size() != b.lengths.size()) {
    return std::nullopt;
  }
  Form common = a;
  for (size_t axis = 0; axis < a.lengths.size(); ++axis) {
    if (a.lengths[axis] != b.lengths[axis]) common.lengths[axis] = -1;
  }
  return common;
}

void append_tensors(Builder& graph, const Context& context, ValueId id, const Form& form, ValueIds& tensors) {
  if (form.kind == Kind::tensor) tensors.push_back(id);
  if (form.kind != Kind::sequence) return;
  const Sequence table = as_table(graph, *context.find<Sequence>(id), form);
  tensors.insert(tensors.end(), {table.elements, table.shapes});
}

ValueId take_value(Context& context, const Form& form, std::span<const ValueId>& tensors) {
  const auto take = [&] { return std::exchange(tensors, tensors.subspan(1))[0]; };
  switch (form.kind) {
    case Kind::tensor: return take();
    case Kind::sequence: return context.add(Sequence{std::nullopt, take(), take(), form.lengths});
    case Kind::empty_sequence: return context.add(Sequence{ValueIds()});
    default: return context.add(Nothing());
  }
}

const Sequence& sequence_input(const NodeContext& node, size_t index) {
  const Sequence* sequence = node.has(index) ? node.context.find<Sequence>(node.inputs[index]) : nullptr;
  if (sequence == nullptr) fail(ErrorKind::type, "expected a sequence as input {}", index);
  return *sequence;
}

ValueId length_of(Builder& graph, const Sequence& sequence) {
  return sequence.items ? integer(graph, std::ssize(*sequence.items)) : length_along(graph, sequence.shapes, 0);
}

ValueId item_at(Builder& graph, const Sequence& sequence, ValueId position) {
  const ValueId place = checked_position(graph, sequence, position, false);
  if (const std::optional<int64_t> known = known_place(graph, sequence, place)) return (*sequence.items)[*known];
  if (const std::optional<Sequence::Cut>& cut = sequence.cut) {
    if (!cut->keeps_axis) return graph.add("gather", {cut->whole, place}, {{"axis", cut->axis}});
    if (graph[cut->step].scalar() == 1.0) {
      const ValueId row = graph.add("gather", {cut->whole, place}, {{"axis", cut->axis}});
      return graph.add("unsqueeze", {row, graph.integers({cut->axis})});
    }
    const ValueId start = graph.add("mul", {place, cut->step});
    const ValueId end = graph.add("add", {start, cut->step});
    return with_lengths(graph, slice_along(graph, cut->whole, cut->axis, start, end), sequence.lengths);
  }
  const Sequence table = as_table(graph, sequence);
  const bool is_from_end = graph[position].scalar().value_or(0) < 0;
  const ValueId start = is_from_end ? offset_from_end(graph, table, place) : offset_of(graph, table, place);
  const ValueId end = graph.add("add", {start, count_between(graph, table, place, next(graph, place))});
  const ValueId elements = slice_along(graph, table.elements, 0, start, end);
  const ValueId shape = graph.add("gather", {table.shapes, place});
  return with_lengths(graph, graph.add("reshape", {elements, shape}, {{"allowzero", 1}}), table.lengths);
}

Sequence with_item(Builder& graph, const Sequence& sequence, ValueId item, ValueId position) {
  const bool appends = position == graph::omitted || position == length_of(graph, sequence);
  const ValueId place = appends ? length_of(graph, sequence) : checked_position(graph, sequence, position, true);
  if (const std::optional<int64_t> known = editable_place(graph, sequence, place)) {
    ValueIds items = *sequence.items;
    items.insert(items.begin() + *known, item);
    return {items};
  }
  const Sequence table = as_table(graph, sequence, form_of_one(graph, item));
  if (!appends) return replaced(graph, table, place, place, item);
  return {std::nullopt, joined(graph, {table.elements, flat(graph, item)}),
          joined(graph, {table.shapes, shape_row(graph, item)}), table.lengths};
}

Sequence without_item(Builder& graph, const Sequence& sequence, ValueId position) {
  const ValueId place = checked_position(graph, sequence, position, false);
  if (const std::optional<int64_t> known = editable_place(graph, sequence, place)) {
    ValueIds items = *sequence.items;
    items.erase(items.begin() + *known);
    return {items};
  }
  return replaced(graph, as_table(graph, sequence), place, next(graph, place), graph::omitted);
}

ValueId with_lengths(Builder& graph, ValueId x, const Dims& lengths) {
  ValueIds parts{graph.integers({})};
  for (int64_t axis = 0; axis < std::ssize(lengths); ++axis) {
    parts.push_back(
        unsqueezed(graph, lengths[axis] < 0 ? length_along(graph, x, axis) : integer(graph, lengths[axis])));
  }
  return graph.add("reshape", {x, joined(graph, parts)}, {{"allowzero", 1}});
}

Dims known_lengths(const graph::Lengths& shape) {
  Dims lengths;
  for (const graph::Expr& length : shape) lengths.push_back(length.known().value_or(-1));
  return lengths;
}

}  // namespace serrate::onnx
