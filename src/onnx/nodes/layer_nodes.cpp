// Products and the layers of transformers.

#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// The scale and the bias may broadcast in any way, so they are nodes of their own until fusion takes them in.
ValueIds layer_normalization(Site& site) {
  graph::Builder& graph = site.graph;
  const size_t rank = site.type(0).rank();
  const int64_t axis = normalize_axis(site.attributes.integer("axis", -1), rank);
  const double epsilon = site.attributes.number("epsilon", 1e-5F);
  ValueId y = graph.add("mul", {graph.add("layer_norm", {site[0]}, {{"axis", axis}, {"epsilon", epsilon}}), site[1]});
  if (site.has(2)) y = graph.add("add", {y, site[2]});
  if (site.output_count == 1) return {y};

  const ValueId axes = graph.integers(axes_from(axis, rank));
  const ValueId x = cast_to(site, site[0], DType::float32);
  const ValueId average = graph.add("reduce_mean", {x, axes});
  const ValueId distance = graph.add("sub", {x, average});
  const ValueId variance = graph.add("reduce_mean", {graph.add("mul", {distance, distance}), axes});
  const ValueId deviation = graph.add("sqrt", {graph.add("add", {variance, scalar(site, DType::float32, epsilon)})});
  return {y, average, graph.add("reciprocal", {deviation})};
}

ValueIds rms_normalization(Site& site) {
  const int64_t axis = normalize_axis(site.attributes.integer("axis", -1), site.type(0).rank());
  const double epsilon = site.attributes.number("epsilon", 1e-5F);
  const ValueId y = site.graph.add("rms_norm", {site[0]}, {{"axis", axis}, {"epsilon", epsilon}});
  return {site.graph.add("mul", {cast_to(site, y, site.type(1).dtype), site[1]})};
}

ValueIds gemm(Site& site) {
  const auto matrix = [&](size_t index, std::string_view flag) {
    // From opset 29 the first operand may have any number of axes.
    const size_t rank = index == 0 && site.opset >= 29 ? site.type(0).rank() : 2;
    Dims order = axes_from(0, rank);
    if (site.attributes.flag(flag) && rank >= 2) std::swap(order[rank - 2], order[rank - 1]);
    return site.graph.add("transpose", {site[index]}, {{"perm", order}});
  };
  const ValueId product = site.graph.add("matmul", {matrix(0, "transA"), matrix(1, "transB")});
  const ValueId y = scaled(site, product, site.attributes.number("alpha", 1));
  const double beta = site.attributes.number("beta", 1);
  if (!site.has(2) || beta == 0) return {y};
  const ValueId total = site.graph.add("add", {y, scaled(site, site[2], beta)});
  if (site.graph[total].shape == site.graph[y].shape) return {total};
  // The addend must not stretch the product.
  return {site.graph.add("reshape", {total, site.graph.add("shape", {y})}, {{"allowzero", 1}})};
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
