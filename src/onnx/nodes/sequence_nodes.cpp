// Sequences of tensors, and optionals.

#include "base/fail.h"
#include "onnx/control/sequences.h"

namespace serrate::onnx {
namespace {

ValueIds construct(Site& site) {
  for (const ValueId item : site.inputs) {
    if (site.context.find<Sequence>(item) != nullptr) fail(ErrorKind::type, "a sequence cannot hold a sequence");
  }
  return {site.context.add(Sequence{site.inputs})};
}
ValueIds length(Site& site) { return {length_of(site.graph, sequence_input(site, 0))}; }

ValueIds at(Site& site) {
  const Sequence& sequence = sequence_input(site, 0);
  ValueId position = site[1];
  if (sequence.items && !site.graph[position].is_constant() &&
      form_of(site.graph, site.context, site.inputs[0]).kind == Form::Kind::other) {
    // The position decides the rank.
    position = as_scalar(site.graph, position, DType::int64, "position");
    position = integer(site.graph, site.assume(position, axes_from(0, sequence.items->size())));
  }
  return {item_at(site.graph, sequence, position)};
}

ValueIds insert(Site& site) {
  const ValueId position = site.has(2) ? site[2] : graph::omitted;
  return {site.context.add(with_item(site.graph, sequence_input(site, 0), site[1], position))};
}

ValueIds erase(Site& site) {
  const ValueId position = site.has(1) ? site[1] : integer(site.graph, -1);
  return {site.context.add(without_item(site.graph, sequence_input(site, 0), position))};
}

/// The one number that fills a list, as where an exporter cuts a tensor into rows, or -1.
int64_t filling_of(const graph::Builder& graph, ValueId list) {
  const graph::Node* node = graph.producer(list);
  if (node == nullptr || !node->op->repeats_input()) return -1;
  const std::optional<Dims> numbers = graph[node->inputs[0]].known_integers();
  return numbers && numbers->size() == 1 && (*numbers)[0] > 0 ? (*numbers)[0] : -1;
}

ValueIds split_to_sequence(Site& site) {
  graph::Builder& graph = site.graph;
  const int64_t axis = normalize_axis(site.attributes.integer("axis", 0), site.type(0).rank());
  const bool keeps_axis = site.has(1) || site.attributes.flag("keepdims", true);
  const ValueId lengths = site.has(1) ? site[1] : integer(graph, 1);
  const ValueIds table =
      graph.add(ops::make("cut_pieces", {{"axis", axis}, {"keepdims", keeps_axis ? 1 : 0}}), {site[0], lengths});
  graph::Lengths shape = site.type(0).shape;
  const int64_t each = !site.has(1) ? 1 : graph[lengths].rank() == 1 ? filling_of(graph, lengths) : -1;
  shape[axis] = each;
  if (!keeps_axis) shape.erase(shape.begin() + axis);
  Sequence sequence{std::nullopt, table[0], table[1], known_lengths(shape)};
  if (each > 0 || graph[lengths].rank() == 0) {
    sequence.cut = {site[0], each > 0 ? integer(graph, each) : cast_to(site, lengths, DType::int64), axis, keeps_axis};
  }
  const int64_t count = graph[sequence.shapes].shape[0].known().value_or(0);
  if (count == 0 || count > most_listed_items) return {site.context.add(sequence)};

  ValueIds items;
  if (sequence.cut) {
    while (std::ssize(items) < count) items.push_back(item_at(graph, sequence, integer(graph, std::ssize(items))));
  } else {
    items = graph.add(ops::make("split", {{"axis", axis}, {"num_outputs", count}}), {site[0], lengths});
  }
  return {site.context.add(Sequence{items})};
}

ValueIds join(Site& site) {
  graph::Builder& graph = site.graph;
  const Sequence& sequence = sequence_input(site, 0);
  const int64_t given_axis = site.attributes.get<int64_t>("axis");
  const bool stacks = site.attributes.flag("new_axis");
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

bool holds_something(const Site& site) { return site.has(0) && site.context.find<Nothing>(site.inputs[0]) == nullptr; }

ValueIds optional(Site& site) { return {site.has(0) ? site.inputs[0] : site.context.add(Nothing())}; }
ValueIds has_element(Site& site) { return {scalar(site, DType::boolean, holds_something(site) ? 1 : 0)}; }

ValueIds get_element(Site& site) {
  if (!holds_something(site)) fail(ErrorKind::value, "the optional is empty");
  return {site.inputs[0]};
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
  };
}

}  // namespace serrate::onnx
