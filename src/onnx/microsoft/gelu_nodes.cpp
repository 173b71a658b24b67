// The forms of GELU, and the sums with a bias that come with them.

#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

ValueIds bias_gelu(NodeContext& node) {
  expect_inputs(node, 2);
  return {node.graph.add(node.target, {plus_input(node, node[0], 1)})};
}

ValueIds quick_gelu(NodeContext& node) {
  return standard(node, "Swish", node.inputs, {{"alpha", node.attributes.number("alpha", 1.702F)}});
}

/// The second half of the last axis is the gate of the first.
ValueIds bias_split_gelu(NodeContext& node) {
  expect_inputs(node, 2);
  const ValueId x = node.graph.add("add", {node[0], node[1]});
  const ValueIds halves = node.graph.add(node.graph.make("split", {{"num_outputs", 2}, {"axis", -1}}), {x});
  return {node.graph.add("mul", {halves[0], node.graph.add("gelu", {halves[1]})})};
}

ValueIds bias_add(NodeContext& node) {
  expect_inputs(node, 3);
  return {node.graph.add("add", {node.graph.add("add", {node[0], node[1]}), node[2]})};
}

}  // namespace

Translations gelu_nodes() {
  return {
      {"com.microsoft::BiasAdd", "", "", bias_add},
      {"com.microsoft::BiasGelu", "gelu", "", bias_gelu},
      {"com.microsoft::BiasSplitGelu", "", "", bias_split_gelu},
      {"com.microsoft::FastGelu", "gelu_tanh", "", bias_gelu},
      {"com.microsoft::Gelu", "gelu"},
      {"com.microsoft::QuickGelu", "", "alpha", quick_gelu},
  };
}

}  // namespace serrate::onnx
