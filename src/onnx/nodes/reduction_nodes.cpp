// Operators that work along axes.

#include <cmath>

#include "base/fail.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueId reduce_value(Site& site, ValueId x) {
  expect_inputs(site, 2);
  site.attribute_to_input("axes", 1);
  const bool listed = site.has(1) && site.type(1).count() != 0;
  if (!listed && site.attributes.flag("noop_with_empty_axes")) return x;
  const ValueId axes = listed ? site[1] : site.graph.integers(axes_from(0, site.type(0).rank()));
  return site.graph.add(site.target, {x, axes}, {{"keepdims", site.attributes.integer("keepdims", 1)}});
}

ValueIds reduce(Site& site) { return {reduce_value(site, site[0])}; }

ValueIds reduce_magnitudes(Site& site) { return {reduce_value(site, site.graph.add("abs", {site[0]}))}; }

ValueIds reduce_squares(Site& site) { return {reduce_value(site, site.graph.add("mul", {site[0], site[0]}))}; }

ValueIds reduce_length(Site& site) {
  const DType dtype = site.type(0).dtype;
  // Squares overflow a half float early, and integers have no root.
  site.inputs[0] = widened(site, site[0]);
  return {cast_to(site, site.graph.add("sqrt", reduce_squares(site)), dtype)};
}

ValueIds reduce_log_sum(Site& site) {
  const ValueId total = reduce_value(site, widened(site, site[0]));
  return {cast_to(site, site.graph.add("log", {total}), site.type(0).dtype)};
}

/// Takes out the largest element first, so that nothing overflows.
ValueIds reduce_log_sum_exp(Site& site) {
  graph::Builder& graph = site.graph;
  const ValueId x = widened(site, site[0]);
  Site maximum = site;
  maximum.target = "reduce_max";
  maximum.attributes.set("keepdims", 1);
  const ValueId largest = reduce_value(maximum, x);
  const ValueId is_finite = graph.add("less", {graph.add("abs", {largest}), number_like(site, x, HUGE_VAL)});
  const ValueId shift = graph.add("where", {is_finite, largest, number_like(site, x, 0)});
  const ValueId total = reduce_value(site, graph.add("exp", {graph.add("sub", {x, shift})}));
  return {cast_to(site, graph.add("add", {graph.add("log", {total}), reduce_value(site, shift)}), site.type(0).dtype)};
}

ValueId wide_floats(Site& site) {
  expect_inputs(site, 1);
  expect_floats(site, 0);
  return widened(site, site[0]);
}

ValueIds lp_normalization(Site& site) {
  graph::Builder& graph = site.graph;
  const int64_t power = site.attributes.integer("p", 2);
  if (power != 1 && power != 2) fail(ErrorKind::value, "expected 1 or 2 as p, got {}", power);
  const ValueId x = wide_floats(site);
  const ValueId terms = power == 1 ? graph.add("abs", {x}) : graph.add("mul", {x, x});
  ValueId norm = summed(site, terms, {site.attributes.integer("axis", -1)}, true);
  if (power == 2) norm = graph.add("sqrt", {norm});
  // Zeros stay zeros.
  norm =
      graph.add("where", {graph.add("equal", {norm, number_like(site, x, 0)}), number_like(site, x, HUGE_VAL), norm});
  return {cast_to(site, graph.add("div", {x, norm}), site.type(0).dtype)};
}

ValueIds mean_variance_normalization(Site& site) {
  graph::Builder& graph = site.graph;
  const ValueId x = wide_floats(site);
  const Dims listed = site.attributes.integers("axes", {0, 2, 3});
  const ValueId axes = graph.integers(listed.empty() ? axes_from(0, site.type(0).rank()) : listed);
  const ValueId distance = graph.add("sub", {x, graph.add("reduce_mean", {x, axes})});
  const ValueId deviation =
      graph.add("sqrt", {graph.add("reduce_mean", {graph.add("mul", {distance, distance}), axes})});
  const ValueId epsilon = number_like(site, x, site.attributes.number("epsilon", 1e-9));
  const ValueId y = graph.add("div", {distance, graph.add("add", {deviation, epsilon})});
  return {cast_to(site, y, site.type(0).dtype)};
}

ValueIds softmax(Site& site) {
  const bool flattens = site.opset < 13;
  const int64_t axis = normalize_axis(site.attributes.integer("axis", flattens ? 1 : -1), site.type(0).rank());
  site.attributes = {{"axis", axis}};
  if (flattens && axis + 1 < std::ssize(site.type(0).shape)) site.attributes.set("flatten", 1);
  return direct(site);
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
      {"LogSoftmax", "log_softmax", "axis", softmax},
      {"LpNormalization", "", "axis p", lp_normalization},
      {"MeanVarianceNormalization", "", "axes epsilon", mean_variance_normalization},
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
