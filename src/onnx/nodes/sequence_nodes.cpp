// Sequences of tensors, and optionals.

#include "base/fail.h"
#include "onnx/control/sequences.h"

namespace serrate::onnx {
namespace {

ValueIds construct(NodeContext& node) {
  for (const ValueId item : node.inputs) {
    if (node.context.find<Sequence>(item) != nullptr) fail(ErrorKind::type, "a sequence cannot hold a sequence");
  }
  return {node.context.add(Sequence{node.inputs})};
}
ValueIds length(NodeContext& node) { return {length_of(node.graph, sequence_input(node, 0))}; }

ValueIds at(NodeContext& node) {
  const Sequence& sequence = sequence_input(node, 0);
  ValueId position = node[1];
  if (sequence.items && !node.graph[position].is_constant() &&
      form_of(node.graph, node.context, node.inputs[0]).kind == Form::Kind::other) {
    // The position decides the rank.
    position = as_scalar(node.graph, position, DType::int64, "position");
    position = integer(node.graph, node.assume(position, axes_from(0, sequence.items->size())));
  }
  return {item_at(node.graph, sequence, position)};
}

ValueIds insert(NodeContext& node) {
  const ValueId position = node.has(2) ? node[2] : graph::omitted;
  return {node.context.add(with_item(node.graph, sequence_input(node, 0), node[1], position))};
}

ValueIds erase(NodeContext& node) {
  const ValueId position = node.has(1) ? node[1] : integer(node.graph, -1);
  return {node.context.add(without_item(node.graph, sequence_input(node, 0), position))};
}

/// The one number that fills a list, as where an exporter cuts a tensor into rows, or -1.
int64_t filling_of(const graph::Builder& graph, ValueId list) {
  const graph::Node* node = graph.producer(list);
  if (node == nullptr || !node->op->repeats_input()) return -1;
  const std::optional<Dims> numbers = graph[node->inputs[0]].known_integers();
  return numbers && numbers->size() == 1 && (*numbers)[0] > 0 ? (*numbers)[0] : -1;
}

ValueIds split_to_sequence(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const int64_t axis = normalize_axis(node.attributes.integer("axis", 0), node.type(0).rank());
  // This is how PyTorch exports `unbind`. The standard ignores keepdims beside a length, and ONNX Runtime does not.
  if (node.has(1) && node.type(1).rank() == 0 && graph[node[1]].scalar() == 1.0 &&
      !node.attributes.flag("keepdims", true)) {
    node.repair("keepdims=0 drops the axis of its pieces of length 1, though the standard ignores it beside a split");
    node.inputs.resize(1);
  }
  const bool keeps_axis = node.has(1) || node.attributes.flag("keepdims", true);
  const ValueId lengths = node.has(1) ? node[1] : integer(graph, 1);
  const ValueIds table =
      graph.add(ops::make("cut_pieces", {{"axis", axis}, {"keepdims", keeps_axis ? 1 : 0}}), {node[0], lengths});
  graph::Lengths shape = node.type(0).shape;
  const int64_t each = !node.has(1) ? 1 : graph[lengths].rank() == 1 ? filling_of(graph, lengths) : -1;
  shape[axis] = each;
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  Sequence sequence{std::nullopt, table[0], table[1], known_lengths(shape)};
  if (each > 0 || graph[lengths].rank() == 0) {
    sequence.cut = {node[0], each > 0 ? integer(graph, each) : cast_to(node, lengths, DType::int64), axis, keeps_axis};
  }
  const int64_t count = graph[sequence.shapes].shape[0].known().value_or(0);
  if (count == 0 || count > most_listed_items) return {node.context.add(sequence)};

  ValueIds items;
  if (sequence.cut) {
    while (std::ssize(items) < count) items.push_back(item_at(graph, sequence, integer(graph, std::ssize(items))));
  } else {
    items = graph.add(ops::make("split", {{"axis", axis}, {"num_outputs", count}}), {node[0], lengths});
  }
  return {node.context.add(Sequence{items})};
}

ValueIds join(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const Sequence& sequence = sequence_input(node, 0);
  const int64_t given_axis = node.attributes.get<int64_t>("axis");
  const bool stacks = node.attributes.flag("new_axis");
  if (sequence.items) {
    ValueIds items = *sequence.items;
    if (items.empty()) fail(ErrorKind::value, "cannot join an empty sequence");
    for (ValueId& item : items) item = stacks ? graph.add("unsqueeze", {item, graph.integers({given_axis})}) : item;
    return {graph.add("concat", items, {{"axis", given_axis}})};
  }
  const int64_t rank = std::ssize(sequence.lengths);
  const int64_t axis = normalize_axis(given_axis, rank + (stacks ? 1 : 0));
  ValueId shapes = sequence.shapes;
  if (stacks) {
    const auto columns = [&](int64_t first, int64_t last) {
      return slice_along(graph, shapes, 1, integer(graph, first), integer(graph, last));
    };
    const ValueId rows = graph.add("shape", {shapes}, {{"end", 1}});
    const ValueId ones =
        graph.add("expand", {integer(graph, 1), graph.add("concat", {rows, graph.integers({1})}, {{"axis", 0}})});
    shapes = graph.add("concat", {columns(0, axis), ones, columns(axis, rank)}, {{"axis", 1}});
  }
  graph::Lengths lengths = ops::to_lengths(sequence.lengths);
  if (!stacks) lengths.erase(lengths.begin() + axis);
  lengths.insert(lengths.begin() + axis, -1);
  const ValueId whole = graph.add("join_pieces", {sequence.elements, shapes}, {{"axis", axis}});
  return {with_lengths(graph, whole, known_lengths(lengths))};
}

/// These two are no operators of ONNX. A session puts them where a sequence goes into a model or comes out.
ValueIds from_table(NodeContext& node) {
  const graph::Type shapes = node.type(1);
  const int64_t rank = shapes.rank() == 2 ? shapes.shape[1].known().value_or(-1) : -1;
  if (node.type(0).rank() != 1 || shapes.dtype != DType::int64 || rank < 0 || rank > max_rank) {
    fail(ErrorKind::type, "expected the elements of a sequence, and a row for each shape");
  }
  return {node.context.add(Sequence{std::nullopt, node[0], node[1], Dims(rank, -1)})};
}

ValueIds to_table(NodeContext& node) {
  sequence_input(node, 0);
  Form form = form_of(node.graph, node.context, node.inputs[0]);
  if (form.kind == Form::Kind::other)
    fail(ErrorKind::value, "a sequence that is an output must hold tensors of one rank");
  form.kind = Form::Kind::sequence;
  ValueIds table;
  append_tensors(node.graph, node.context, node.inputs[0], form, table);
  return table;
}

bool holds_something(const NodeContext& node) {
  return node.has(0) && node.context.find<Nothing>(node.inputs[0]) == nullptr;
}

ValueIds optional(NodeContext& node) { return {node.has(0) ? node.inputs[0] : node.context.add(Nothing())}; }
ValueIds has_element(NodeContext& node) { return {scalar(node, DType::boolean, holds_something(node) ? 1 : 0)}; }

ValueIds get_element(NodeContext& node) {
  if (!holds_something(node)) fail(ErrorKind::value, "the optional is empty");
  return {node.inputs[0]};
}

}  // namespace

Translations sequence_nodes() {
  return {
      {"ConcatFromSequence", "", "axis new_axis", join},
      {"Optional", "", "type", optional},
      {"OptionalGetElement", "", "", get_element},
      {"OptionalHasElement", "", "", has_element},
      {"SequenceAt", "", "", at},
      {"SequenceConstruct", "", "", construct},
      {"SequenceEmpty", "", "dtype", construct},
      {"SequenceErase", "", "", erase},
      {"SequenceInsert", "", "", insert},
      {"SequenceLength", "", "", length},
      {"SplitToSequence", "", "axis keepdims", split_to_sequence},
      {"prim::ListConstruct", "", "", construct},
      {"serrate::SequenceToTable", "", "", to_table},
      {"serrate::TableToSequence", "", "", from_table},
  };
}

}  // namespace serrate::onnx
