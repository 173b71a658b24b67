// Operators that work along axes.

#include <cmath>

#include "base/fail.h"
#include "onnx/composing.h"
#include "onnx/length_lists.h"

namespace serrate::onnx {
namespace {

ValueId reduce_value(NodeContext& node, ValueId x) {
  expect_inputs(node, 2);
  node.attribute_to_input("axes", 1);
  keep_distinct_axes(node);
  const bool listed = node.has(1) && node.type(1).count() != 0;
  if (!listed && node.attributes.flag("noop_with_empty_axes")) return x;
  const ValueId axes = listed ? node[1] : node.graph.integers(axes_from(0, node.type(0).rank()));
  return node.graph.add(node.target, {x, axes}, {{"keepdims", node.attributes.integer("keepdims", 1)}});
}

ValueIds reduce(NodeContext& node) { return {reduce_value(node, node[0])}; }

ValueIds reduce_magnitudes(NodeContext& node) { return {reduce_value(node, node.graph.add("abs", {node[0]}))}; }

ValueIds reduce_squares(NodeContext& node) { return {reduce_value(node, node.graph.add("mul", {node[0], node[0]}))}; }

ValueIds reduce_length(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  // Squares overflow a half float early, and integers have no root.
  node.inputs[0] = widened(node, node[0]);
  return {cast_to(node, node.graph.add("sqrt", reduce_squares(node)), dtype)};
}

ValueIds reduce_log_sum(NodeContext& node) {
  const ValueId total = reduce_value(node, widened(node, node[0]));
  return {cast_to(node, node.graph.add("log", {total}), node.type(0).dtype)};
}

/// Takes out the largest element first, so that nothing overflows.
ValueIds reduce_log_sum_exp(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId x = widened(node, node[0]);
  NodeContext maximum = node;
  maximum.target = "reduce_max";
  maximum.attributes.set("keepdims", 1);
  const ValueId largest = reduce_value(maximum, x);
  const ValueId is_finite = graph.add("less", {graph.add("abs", {largest}), number_like(node, x, HUGE_VAL)});
  const ValueId shift = graph.add("where", {is_finite, largest, number_like(node, x, 0)});
  const ValueId total = reduce_value(node, graph.add("exp", {graph.add("sub", {x, shift})}));
  return {cast_to(node, graph.add("add", {graph.add("log", {total}), reduce_value(node, shift)}), node.type(0).dtype)};
}

ValueId wide_floats(NodeContext& node) {
  expect_inputs(node, 1);
  expect_floats(node, 0);
  return widened(node, node[0]);
}

ValueIds lp_normalization(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const int64_t power = node.attributes.integer("p", 2);
  if (power != 1 && power != 2) fail(ErrorKind::value, "expected 1 or 2 as p, got {}", power);
  const ValueId x = wide_floats(node);
  const ValueId terms = power == 1 ? graph.add("abs", {x}) : graph.add("mul", {x, x});
  ValueId norm = summed(node, terms, {node.attributes.integer("axis", -1)}, true);
  if (power == 2) norm = graph.add("sqrt", {norm});
  // Zeros stay zeros.
  norm =
      graph.add("where", {graph.add("equal", {norm, number_like(node, x, 0)}), number_like(node, x, HUGE_VAL), norm});
  return {cast_to(node, graph.add("div", {x, norm}), node.type(0).dtype)};
}

ValueIds mean_variance_normalization(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId x = wide_floats(node);
  // Before opset 9 it had flags in place of the axes.
  const Dims usual = node.attributes.flag("across_channels") ? Dims{0, 1, 2, 3} : Dims{0, 2, 3};
  const Dims listed = distinct_axes(node, node.attributes.integers("axes", usual));
  const ValueId axes = graph.integers(listed.empty() ? axes_from(0, node.type(0).rank()) : listed);
  const ValueId distance = graph.add("sub", {x, graph.add("reduce_mean", {x, axes})});
  if (!node.attributes.flag("normalize_variance", true)) return {cast_to(node, distance, node.type(0).dtype)};
  const ValueId deviation =
      graph.add("sqrt", {graph.add("reduce_mean", {graph.add("mul", {distance, distance}), axes})});
  const ValueId epsilon = number_like(node, x, node.attributes.number("epsilon", 1e-9));
  const ValueId y = graph.add("div", {distance, graph.add("add", {deviation, epsilon})});
  return {cast_to(node, y, node.type(0).dtype)};
}

ValueIds softmax(NodeContext& node) {
  const bool flattens = node.opset < 13;
  const int64_t axis = normalize_axis(node.attributes.integer("axis", flattens ? 1 : -1), node.type(0).rank());
  node.attributes = {{"axis", axis}};
  if (flattens && axis + 1 < std::ssize(node.type(0).shape)) node.attributes.set("flatten", 1);
  return direct(node);
}

constexpr std::string_view reduction = "axes keepdims noop_with_empty_axes";
constexpr std::string_view extreme = "axis keepdims select_last_index";

}  // namespace

Translations reduction_nodes() {
  return {
      {"ArgMax", "argmax", extreme},
      {"ArgMin", "argmin", extreme},
      {"CumProd", "cumprod", "exclusive reverse"},
      {"CumSum", "cumsum", "exclusive reverse"},
      {"LogCumSumExp", "log_cumsum_exp", "axis"},
      {"LogSoftmax", "log_softmax", "axis", softmax},
      {"LpNormalization", "", "axis p", lp_normalization},
      {"MeanVarianceNormalization", "", "across_channels axes epsilon normalize_variance", mean_variance_normalization},
      {"ReduceL1", "reduce_sum", reduction, reduce_magnitudes, {1}},
      {"ReduceL2", "reduce_sum", reduction, reduce_length, {1}},
      {"ReduceLogSum", "reduce_sum", reduction, reduce_log_sum, {1}},
      {"ReduceLogSumExp", "reduce_sum", reduction, reduce_log_sum_exp, {1}},
      {"ReduceMax", "reduce_max", reduction, reduce, {1}},
      {"ReduceMean", "reduce_mean", reduction, reduce, {1}},
      {"ReduceMin", "reduce_min", reduction, reduce, {1}},
      {"ReduceProd", "reduce_prod", reduction, reduce, {1}},
      {"ReduceSum", "reduce_sum", reduction, reduce, {1}},
      {"ReduceSumSquare", "reduce_sum", reduction, reduce_squares, {1}},
      {"Softmax", "softmax", "axis", softmax},
  };
}

}  // namespace serrate::onnx
