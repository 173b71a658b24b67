// Operators between classes and scores: one-hot tensors and losses.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// Whether each place along `axis`, of which there are `count`, is the one that `indices` has there.
ValueId hits(NodeContext& node, ValueId indices, ValueId count, size_t axis) {
  const Dims later = axes_from(1, node.graph[indices].rank() - axis);
  return node.graph.add("equal", {indices, unsqueezed(node, count_up(node, count, "depth"), later)});
}

ValueIds one_hot(NodeContext& node) {
  expect_inputs(node, 3);
  graph::Builder& graph = node.graph;
  const int axis = normalize_axis(node.attributes.integer("axis", -1), node.type(0).rank() + 1);
  const ValueId depth = reshaped(node, cast_to(node, node[1], DType::int64), {});
  ValueId indices = cast_to(node, node[0], DType::int64);
  if (!is_unsigned_integer(node.type(0).dtype)) {
    const ValueId from_end = graph.add("less", {indices, number_like(node, indices, 0)});
    indices = graph.add("where", {from_end, graph.add("add", {indices, depth}), indices});
  }
  const ValueId values = reshaped(node, node[2], {graph.integers({2})});
  const auto value = [&](int index) { return graph.add("gather", {values, scalar(node, DType::int64, index)}); };
  return {graph.add("where", {hits(node, unsqueezed(node, indices, {axis}), depth, axis), value(1), value(0)})};
}

ValueIds hardmax(NodeContext& node) {
  expect_inputs(node, 1);
  expect_floats(node, 0);
  graph::Builder& graph = node.graph;
  const bool flattens = node.opset < 13;
  int64_t axis = normalize_axis(node.attributes.integer("axis", flattens ? 1 : -1), node.type(0).rank());
  const ValueId x = flattens ? graph.add("flatten", {node[0]}, {{"axis", std::exchange(axis, 1)}}) : node[0];
  const ValueId chosen = hits(node, graph.add("argmax", {x}, {{"axis", axis}}), length_of(node, x, axis), axis);
  return {reshaped(node, cast_to(node, chosen, node.type(0).dtype), {graph.add("shape", {node[0]})})};
}

ValueIds eye_like(NodeContext& node) {
  expect_inputs(node, 1);
  if (node.type(0).rank() != 2) fail(ErrorKind::value, "expected a matrix, got {}", node.type(0).text());
  const ValueId rows = unsqueezed(node, count_up(node, length_of(node, node[0], 0), "rows"), {1});
  const ValueId columns = node.graph.add("add", {rows, node.graph.integers({node.attributes.integer("k", 0)})});
  const ValueId diagonal = hits(node, columns, length_of(node, node[0], 1), 1);
  return {cast_to(node, diagonal, type_attribute(node, "dtype", node.type(0).dtype))};
}

/// Inputs 1 and 2 of the node are the classes and, optionally, their weights.
ValueId negative_likelihood(NodeContext& node, ValueId logarithms) {
  graph::Builder& graph = node.graph;
  ValueId classes = is_integer(node.type(1).dtype) ? cast_to(node, node[1], DType::int64) : node[1];
  std::optional<ValueId> ignored;
  const auto unless_ignored = [&](ValueId x) {
    return ignored ? graph.add("where", {*ignored, number_like(node, x, 0), x}) : x;
  };
  if (node.attributes.has("ignore_index")) {
    const ValueId index = graph.integers({node.attributes.get<int64_t>("ignore_index")});
    ignored = graph.add("equal", {classes, index});
  }
  classes = unless_ignored(classes);
  const ValueId picked = graph.add("gather_elements", {logarithms, unsqueezed(node, classes, {1})}, {{"axis", 1}});
  // Gathering refuses too many classes on any axis, and reshaping too few in all.
  const ValueIds shape = {length_of(node, logarithms, 0), graph.add("shape", {logarithms}, {{"start", 2}})};
  ValueId losses = graph.add("neg", {reshaped(node, picked, shape)});
  ValueId weights = graph.add("expand", {number_like(node, losses, 1), graph.add("shape", {losses})});
  if (node.has(2)) {
    weights = graph.add("gather", {reshaped(node, widened(node, node[2]), {length_of(node, logarithms, 1)}), classes});
    losses = graph.add("mul", {losses, weights});
  }
  losses = unless_ignored(losses);

  const size_t reduction = node.attributes.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](ValueId x) { return summed(node, x, axes_from(0, graph[x].rank()), false); };
  if (reduction != 2) losses = total(losses);
  if (reduction == 0) losses = graph.add("div", {losses, total(unless_ignored(weights))});
  return cast_to(node, losses, node.type(0).dtype);
}

ValueId wide_scores(NodeContext& node) {
  expect_inputs(node, 3);
  expect_floats(node, 0);
  if (node.type(0).rank() < 2 || node.type(1).rank() + 1 != node.type(0).rank()) {
    fail(ErrorKind::value, "expected scores (N, C, ...) and classes (N, ...), got {} and {}", node.type(0).text(),
         node.type(1).text());
  }
  return widened(node, node[0]);
}

ValueIds likelihood_loss(NodeContext& node) { return {negative_likelihood(node, wide_scores(node))}; }

ValueIds cross_entropy_loss(NodeContext& node) {
  const ValueId logarithms = node.graph.add("log_softmax", {wide_scores(node)}, {{"axis", 1}});
  return {negative_likelihood(node, logarithms), cast_to(node, logarithms, node.type(0).dtype)};
}

}  // namespace

Translations label_nodes() {
  return {
      {"EyeLike", "", "dtype k", eye_like},
      {"Hardmax", "", "axis", hardmax},
      {"NegativeLogLikelihoodLoss", "", "ignore_index reduction", likelihood_loss},
      {"OneHot", "", "axis", one_hot},
      {"SoftmaxCrossEntropyLoss", "", "ignore_index reduction", cross_entropy_loss},
  };
}

}  // namespace serrate::onnx
