// Pooling and resizing.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

ValueIds max_pool(NodeContext& node) {
  const bool gives_indices = node.output_count > 1 && !node.proto.outputs[1].empty();
  if (gives_indices) node.attributes.set("indices", 1);
  ValueIds results = direct(node);
  results.resize(2, graph::omitted);
  return results;
}

ValueId over_spatial_axes(NodeContext& node, std::string_view reduction, ValueId x) {
  const size_t rank = node.type(0).rank();
  if (rank < 2) fail(ErrorKind::type, "expected at least 2 axes as input 0, got {}", node.type(0).text());
  return rank == 2 ? x : node.graph.add(reduction, {x, node.graph.integers(axes_from(2, rank))}, {{"keepdims", 1}});
}

ValueIds global_pool(NodeContext& node) { return {over_spatial_axes(node, node.target, node[0])}; }

/// The p-norm of whatever `add_up` adds up. Powers overflow a half float early.
ValueIds norm(NodeContext& node, FunctionRef<ValueId(ValueId)> add_up) {
  const DType dtype = node.type(0).dtype;
  expect_floats(node, 0);
  const int64_t power = node.attributes.integer("p", 2);
  if (power < 1) fail(ErrorKind::value, "expected p of at least 1, got {}", power);
  node.attributes.erase("p");
  graph::Builder& graph = node.graph;
  const DType computed = is_half(dtype) ? DType::float32 : dtype;
  const ValueId x = cast_to(node, node[0], computed);
  if (power == 2) return {cast_to(node, graph.add("sqrt", {add_up(graph.add("mul", {x, x}))}), dtype)};
  const auto raised = [&](ValueId base, double exponent) {
    return exponent == 1 ? base : graph.add("pow", {base, scalar(node, computed, exponent)});
  };
  const auto exponent = static_cast<double>(power);
  return {cast_to(node, raised(add_up(raised(graph.add("abs", {x}), exponent)), 1 / exponent), dtype)};
}

ValueIds lp_pool(NodeContext& node) {
  return norm(node, [&](ValueId x) { return node.graph.add(node.target, {x}, node.attributes); });
}

ValueIds global_lp_pool(NodeContext& node) {
  return norm(node, [&](ValueId x) { return over_spatial_axes(node, node.target, x); });
}

/// The sum over neighbouring channels is a pool, with the channels as its first spatial axis.
ValueIds local_response_norm(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const graph::Type type = node.type(0);
  if (!is_float(type.dtype) || type.rank() < 2) {
    fail(ErrorKind::type, "expected floats with at least 2 axes as input 0, got {}", type.text());
  }
  const int64_t size = node.attributes.get<int64_t>("size");
  if (size < 1) fail(ErrorKind::value, "expected a size of at least 1, got {}", size);
  Dims window(type.rank() - 1, 1);
  Dims pads(2 * window.size());
  window[0] = size;
  pads[0] = (size - 1) / 2;
  pads[window.size()] = size / 2;
  const DType computed = is_half(type.dtype) ? DType::float32 : type.dtype;
  const auto number = [&](std::string_view name, float fallback, double factor = 1) {
    return scalar(node, computed, node.attributes.number(name, fallback) * factor);
  };
  const ValueId x = cast_to(node, node[0], computed);
  const ValueId squares = graph.add("unsqueeze", {graph.add("mul", {x, x}), graph.integers({1})});
  const ValueId pooled = graph.add("sum_pool", {squares}, {{"kernel_shape", window}, {"pads", pads}});
  const ValueId sums = graph.add("squeeze", {pooled, graph.integers({1})});
  const ValueId share = graph.add("mul", {sums, number("alpha", 1e-4F, 1 / static_cast<double>(size))});
  const ValueId factor = graph.add("pow", {graph.add("add", {share, number("bias", 1)}), number("beta", 0.75F, -1)});
  return {cast_to(node, graph.add("mul", {x, factor}), type.dtype)};
}

/// Upsample, and Resize before opset 11.
ValueIds upsample(NodeContext& node) {
  ValueId scales = graph::omitted;
  if (node.attributes.has("scales")) {
    scales = node.graph.constant(floats(node.attributes.get<std::vector<double>>("scales")));
    node.attributes.erase("scales");
  } else {
    scales = node[1];
  }
  node.inputs = {node[0], graph::omitted, scales};
  node.attributes.set("coordinate_transformation_mode", "asymmetric");
  node.attributes.set("nearest_mode", "simple");
  return direct(node);
}

ValueIds resize(NodeContext& node) {
  if (node.opset < 11) return upsample(node);
  // An empty tensor stands for an input that opset 11 cannot omit.
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    if (node.has(index) && node.type(index).count() == 0) node.inputs[index] = graph::omitted;
  }
  const auto* transform = node.attributes.find<std::string>("coordinate_transformation_mode");
  if (node.has(1) && (transform == nullptr || *transform != "tf_crop_and_resize")) node.inputs[1] = graph::omitted;
  return direct(node);
}

}  // namespace

Translations pooling_nodes() {
  return {
      {"AveragePool", "average_pool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides"},
      {"GlobalAveragePool", "reduce_mean", "", global_pool},
      {"GlobalLpPool", "reduce_sum", "p", global_lp_pool},
      {"GlobalMaxPool", "reduce_max", "", global_pool},
      {"LRN", "", "alpha beta bias size", local_response_norm},
      {"LpPool", "sum_pool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool},
      {"MaxPool", "max_pool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool},
      {"MaxUnpool", "unpool", "kernel_shape pads strides", direct, {1, 2}},
      {"Resize",
       "resize",
       "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
       "keep_aspect_ratio_policy mode nearest_mode",
       resize,
       {3}},
      {"Upsample", "resize", "mode scales", upsample},
  };
}

}  // namespace serrate::onnx
