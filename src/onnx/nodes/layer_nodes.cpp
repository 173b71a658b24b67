// Products and the layers of transformers.

#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// The scale and the bias may broadcast in any way, so they are nodes of their own until fusion takes them in.
ValueIds layer_normalization(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const size_t rank = node.type(0).rank();
  const int64_t axis = normalize_axis(node.attributes.integer("axis", -1), rank);
  const double epsilon = node.attributes.number("epsilon", 1e-5F);
  ValueId y = graph.add("mul", {graph.add("layer_norm", {node[0]}, {{"axis", axis}, {"epsilon", epsilon}}), node[1]});
  if (node.has(2)) y = graph.add("add", {y, node[2]});
  if (node.output_count == 1) return {y};

  const ValueId axes = graph.integers(axes_from(axis, rank));
  const ValueId x = cast_to(node, node[0], DType::float32);
  const ValueId average = graph.add("reduce_mean", {x, axes});
  const ValueId distance = graph.add("sub", {x, average});
  const ValueId variance = graph.add("reduce_mean", {graph.add("mul", {distance, distance}), axes});
  const ValueId deviation = graph.add("sqrt", {graph.add("add", {variance, scalar(node, DType::float32, epsilon)})});
  return {y, average, graph.add("reciprocal", {deviation})};
}

ValueIds rms_normalization(NodeContext& node) {
  const int64_t axis = normalize_axis(node.attributes.integer("axis", -1), node.type(0).rank());
  const double epsilon = node.attributes.number("epsilon", 1e-5F);
  const ValueId y = node.graph.add("rms_norm", {node[0]}, {{"axis", axis}, {"epsilon", epsilon}});
  return {node.graph.add("mul", {cast_to(node, y, node.type(1).dtype), node[1]})};
}

ValueIds gemm(NodeContext& node) {
  const auto matrix = [&](size_t index, std::string_view flag) {
    // From opset 29 the first operand may have any number of axes.
    const size_t rank = index == 0 && node.opset >= 29 ? node.type(0).rank() : 2;
    Dims order = axes_from(0, rank);
    if (node.attributes.flag(flag) && rank >= 2) std::swap(order[rank - 2], order[rank - 1]);
    return node.graph.add("transpose", {node[index]}, {{"perm", order}});
  };
  const ValueId product = node.graph.add("matmul", {matrix(0, "transA"), matrix(1, "transB")});
  const ValueId y = scaled(node, product, node.attributes.number("alpha", 1));
  const double beta = node.attributes.number("beta", 1);
  if (!node.has(2) || beta == 0) return {y};
  const ValueId total = node.graph.add("add", {y, scaled(node, node[2], beta)});
  if (node.graph[total].shape == node.graph[y].shape) return {total};
  // The addend must not stretch the product.
  return {node.graph.add("reshape", {total, node.graph.add("shape", {y})}, {{"allowzero", 1}})};
}

}  // namespace

Translations layer_nodes() {
  return {
      {"Det", "det"},
      {"Gemm", "matmul", "alpha beta transA transB", gemm},
      {"LayerNormalization", "layer_norm", "axis epsilon stash_type", layer_normalization},
      {"MatMul", "matmul"},
      {"RMSNormalization", "rms_norm", "axis epsilon stash_type", rms_normalization},
  };
}

}  // namespace serrate::onnx
