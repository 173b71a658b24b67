// Pooling and resizing.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

ValueIds max_pool(Site& site) {
  const bool gives_indices = site.output_count > 1 && !site.node.outputs[1].empty();
  if (gives_indices) site.attributes.set("indices", 1);
  ValueIds results = direct(site);
  results.resize(2, graph::omitted);
  return results;
}

ValueId over_spatial_axes(Site& site, std::string_view reduction, ValueId x) {
  const size_t rank = site.type(0).rank();
  if (rank < 2) fail(ErrorKind::type, "expected at least 2 axes as input 0, got {}", site.type(0).text());
  return rank == 2 ? x : site.graph.add(reduction, {x, site.graph.integers(axes_from(2, rank))}, {{"keepdims", 1}});
}

ValueIds global_pool(Site& site) { return {over_spatial_axes(site, site.target, site[0])}; }

/// The p-norm of whatever `add_up` adds up. Powers overflow a half float early.
ValueIds norm(Site& site, FunctionRef<ValueId(ValueId)> add_up) {
  const DType dtype = site.type(0).dtype;
  expect_floats(site, 0);
  const int64_t power = site.attributes.integer("p", 2);
  if (power < 1) fail(ErrorKind::value, "expected p of at least 1, got {}", power);
  site.attributes.erase("p");
  graph::Builder& graph = site.graph;
  const DType computed = is_half(dtype) ? DType::float32 : dtype;
  const ValueId x = cast_to(site, site[0], computed);
  if (power == 2) return {cast_to(site, graph.add("sqrt", {add_up(graph.add("mul", {x, x}))}), dtype)};
  const auto raised = [&](ValueId base, double exponent) {
    return exponent == 1 ? base : graph.add("pow", {base, scalar(site, computed, exponent)});
  };
  const auto exponent = static_cast<double>(power);
  return {cast_to(site, raised(add_up(raised(graph.add("abs", {x}), exponent)), 1 / exponent), dtype)};
}

ValueIds lp_pool(Site& site) {
  return norm(site, [&](ValueId x) { return site.graph.add(site.target, {x}, site.attributes); });
}

ValueIds global_lp_pool(Site& site) {
  return norm(site, [&](ValueId x) { return over_spatial_axes(site, site.target, x); });
}

/// The sum over neighbouring channels is a pool, with the channels as its first spatial axis.
ValueIds local_response_norm(Site& site) {
  graph::Builder& graph = site.graph;
  const graph::Type type = site.type(0);
  if (!is_float(type.dtype) || type.rank() < 2) {
    fail(ErrorKind::type, "expected floats with at least 2 axes as input 0, got {}", type.text());
  }
  const int64_t size = site.attributes.get<int64_t>("size");
  if (size < 1) fail(ErrorKind::value, "expected a size of at least 1, got {}", size);
  Dims window(type.rank() - 1, 1);
  Dims pads(2 * window.size());
  window[0] = size;
  pads[0] = (size - 1) / 2;
  pads[window.size()] = size / 2;
  const DType computed = is_half(type.dtype) ? DType::float32 : type.dtype;
  const auto number = [&](std::string_view name, float fallback, double factor = 1) {
    return scalar(site, computed, site.attributes.number(name, fallback) * factor);
  };
  const ValueId x = cast_to(site, site[0], computed);
  const ValueId squares = graph.add("unsqueeze", {graph.add("mul", {x, x}), graph.integers({1})});
  const ValueId pooled = graph.add("sum_pool", {squares}, {{"kernel_shape", window}, {"pads", pads}});
  const ValueId sums = graph.add("squeeze", {pooled, graph.integers({1})});
  const ValueId share = graph.add("mul", {sums, number("alpha", 1e-4F, 1 / static_cast<double>(size))});
  const ValueId factor = graph.add("pow", {graph.add("add", {share, number("bias", 1)}), number("beta", 0.75F, -1)});
  return {cast_to(site, graph.add("mul", {x, factor}), type.dtype)};
}

/// Upsample, and Resize before opset 11.
ValueIds upsample(Site& site) {
  ValueId scales = graph::omitted;
  if (site.attributes.has("scales")) {
    scales = site.graph.constant(floats(site.attributes.get<std::vector<double>>("scales")));
    site.attributes.erase("scales");
  } else {
    scales = site[1];
  }
  site.inputs = {site[0], graph::omitted, scales};
  site.attributes.set("coordinate_transformation_mode", "asymmetric");
  site.attributes.set("nearest_mode", "simple");
  return direct(site);
}

ValueIds resize(Site& site) {
  if (site.opset < 11) return upsample(site);
  // An empty tensor stands for an input that opset 11 cannot omit.
  for (size_t index = 1; index < site.inputs.size(); ++index) {
    if (site.has(index) && site.type(index).count() == 0) site.inputs[index] = graph::omitted;
  }
  const auto* transform = site.attributes.find<std::string>("coordinate_transformation_mode");
  if (site.has(1) && (transform == nullptr || *transform != "tf_crop_and_resize")) site.inputs[1] = graph::omitted;
  return direct(site);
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
