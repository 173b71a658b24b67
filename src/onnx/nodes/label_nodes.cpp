// Operators between classes and scores: one-hot tensors and losses.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// Whether each place along `axis`, of which there are `count`, is the one that `indices` has there.
ValueId hits(Site& site, ValueId indices, ValueId count, size_t axis) {
  const Dims later = axes_from(1, site.graph[indices].rank() - axis);
  return site.graph.add("equal", {indices, unsqueezed(site, count_up(site, count, "depth"), later)});
}

ValueIds one_hot(Site& site) {
  expect_inputs(site, 3);
  graph::Builder& graph = site.graph;
  const int axis = normalize_axis(site.attributes.integer("axis", -1), site.type(0).rank() + 1);
  const ValueId depth = reshaped(site, cast_to(site, site[1], DType::int64), {});
  ValueId indices = cast_to(site, site[0], DType::int64);
  if (!is_unsigned_integer(site.type(0).dtype)) {
    const ValueId from_end = graph.add("less", {indices, number_like(site, indices, 0)});
    indices = graph.add("where", {from_end, graph.add("add", {indices, depth}), indices});
  }
  const ValueId values = reshaped(site, site[2], {graph.integers({2})});
  const auto value = [&](int index) { return graph.add("gather", {values, scalar(site, DType::int64, index)}); };
  return {graph.add("where", {hits(site, unsqueezed(site, indices, {axis}), depth, axis), value(1), value(0)})};
}

ValueIds hardmax(Site& site) {
  expect_inputs(site, 1);
  expect_floats(site, 0);
  graph::Builder& graph = site.graph;
  const bool flattens = site.opset < 13;
  int64_t axis = normalize_axis(site.attributes.integer("axis", flattens ? 1 : -1), site.type(0).rank());
  const ValueId x = flattens ? graph.add("flatten", {site[0]}, {{"axis", std::exchange(axis, 1)}}) : site[0];
  const ValueId chosen = hits(site, graph.add("argmax", {x}, {{"axis", axis}}), length_of(site, x, axis), axis);
  return {reshaped(site, cast_to(site, chosen, site.type(0).dtype), {graph.add("shape", {site[0]})})};
}

ValueIds eye_like(Site& site) {
  expect_inputs(site, 1);
  if (site.type(0).rank() != 2) fail(ErrorKind::value, "expected a matrix, got {}", site.type(0).text());
  const ValueId rows = unsqueezed(site, count_up(site, length_of(site, site[0], 0), "rows"), {1});
  const ValueId columns = site.graph.add("add", {rows, site.graph.integers({site.attributes.integer("k", 0)})});
  const ValueId diagonal = hits(site, columns, length_of(site, site[0], 1), 1);
  return {cast_to(site, diagonal, type_attribute(site, "dtype", site.type(0).dtype))};
}

/// Inputs 1 and 2 of the node are the classes and, optionally, their weights.
ValueId negative_likelihood(Site& site, ValueId logarithms) {
  graph::Builder& graph = site.graph;
  ValueId classes = is_integer(site.type(1).dtype) ? cast_to(site, site[1], DType::int64) : site[1];
  std::optional<ValueId> ignored;
  const auto unless_ignored = [&](ValueId x) {
    return ignored ? graph.add("where", {*ignored, number_like(site, x, 0), x}) : x;
  };
  if (site.attributes.has("ignore_index")) {
    const ValueId index = graph.integers({site.attributes.get<int64_t>("ignore_index")});
    ignored = graph.add("equal", {classes, index});
  }
  classes = unless_ignored(classes);
  const ValueId picked = graph.add("gather_elements", {logarithms, unsqueezed(site, classes, {1})}, {{"axis", 1}});
  // Gathering refuses too many classes on any axis, and reshaping too few in all.
  const ValueIds shape = {length_of(site, logarithms, 0), graph.add("shape", {logarithms}, {{"start", 2}})};
  ValueId losses = graph.add("neg", {reshaped(site, picked, shape)});
  ValueId weights = graph.add("expand", {number_like(site, losses, 1), graph.add("shape", {losses})});
  if (site.has(2)) {
    weights = graph.add("gather", {reshaped(site, widened(site, site[2]), {length_of(site, logarithms, 1)}), classes});
    losses = graph.add("mul", {losses, weights});
  }
  losses = unless_ignored(losses);

  const size_t reduction = site.attributes.choice("reduction", {"mean", "sum", "none"});
  const auto total = [&](ValueId x) { return summed(site, x, axes_from(0, graph[x].rank()), false); };
  if (reduction != 2) losses = total(losses);
  if (reduction == 0) losses = graph.add("div", {losses, total(unless_ignored(weights))});
  return cast_to(site, losses, site.type(0).dtype);
}

ValueId wide_scores(Site& site) {
  expect_inputs(site, 3);
  expect_floats(site, 0);
  if (site.type(0).rank() < 2 || site.type(1).rank() + 1 != site.type(0).rank()) {
    fail(ErrorKind::value, "expected scores (N, C, ...) and classes (N, ...), got {} and {}", site.type(0).text(),
         site.type(1).text());
  }
  return widened(site, site[0]);
}

ValueIds likelihood_loss(Site& site) { return {negative_likelihood(site, wide_scores(site))}; }

ValueIds cross_entropy_loss(Site& site) {
  const ValueId logarithms = site.graph.add("log_softmax", {wide_scores(site)}, {{"axis", 1}});
  return {negative_likelihood(site, logarithms), cast_to(site, logarithms, site.type(0).dtype)};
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
