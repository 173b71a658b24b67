// The scalers, encoders and linear models that scikit-learn's exporter writes. They compute in float32.

#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

ValueId features_of(NodeContext& node) {
  expect_inputs(node, 1);
  return cast_to(node, node[0], DType::float32);
}

/// A vector is one row.
ValueId as_feature_rows(NodeContext& node, ValueId x) {
  if (node.graph[x].rank() == 2) return x;
  if (node.graph[x].rank() == 1) return unsqueezed(node, x, {0});
  fail(ErrorKind::value, "expected a row of features or several, got {}", node.graph[x].text());
}

ValueId listed_floats(NodeContext& node, std::string_view attribute) {
  return node.graph.constant(floats(node.attributes.get<std::vector<double>>(attribute)));
}

ValueIds scale_features(NodeContext& node) {
  expect_inputs(node, 1);
  // Doubles keep their digits until the offset is off.
  const DType dtype = node.type(0).dtype == DType::float64 ? DType::float64 : DType::float32;
  ValueId x = cast_to(node, node[0], dtype);
  if (node.attributes.has("offset"))
    x = node.graph.add("sub", {x, cast_to(node, listed_floats(node, "offset"), dtype)});
  if (node.attributes.has("scale")) x = node.graph.add("mul", {x, cast_to(node, listed_floats(node, "scale"), dtype)});
  return {cast_to(node, x, DType::float32)};
}

ValueIds normalize_features(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId x = features_of(node);
  const size_t kind = node.attributes.choice("norm", {"MAX", "L1", "L2"});
  const ValueId terms = kind == 0 ? x : kind == 1 ? graph.add("abs", {x}) : graph.add("mul", {x, x});
  ValueId norm = graph.add(kind == 0 ? "reduce_max" : "reduce_sum", {terms, graph.integers({-1})});
  if (kind == 2) norm = graph.add("sqrt", {norm});
  const ValueId is_zero = graph.add("equal", {norm, number_like(node, x, 0)});
  return {graph.add("div", {x, graph.add("where", {is_zero, number_like(node, x, 1), norm})})};
}

ValueIds impute(NodeContext& node) {
  graph::Builder& graph = node.graph;
  expect_inputs(node, 1);
  const DType dtype = node.type(0).dtype;
  const double mark = node.attributes.number("replaced_value_float", 0);
  const ValueId replaced =
      is_float(dtype) ? scalar(node, dtype, mark) : integer(graph, node.attributes.integer("replaced_value_int64", 0));
  const ValueId values = is_float(dtype) ? listed_floats(node, "imputed_value_floats")
                                         : graph.integers(node.attributes.get<Dims>("imputed_value_int64s"));
  const ValueId is_missing = is_float(dtype) && std::isnan(mark)
                                 ? graph.add("is_nan", {node[0]})
                                 : graph.add("equal", {node[0], cast_to(node, replaced, dtype)});
  return {graph.add("where", {is_missing, cast_to(node, values, dtype), node[0]})};
}

/// The coefficients have a row for each of `count` scores.
ValueId linear_scores(NodeContext& node, int64_t count) {
  graph::Builder& graph = node.graph;
  if (count < 1) fail(ErrorKind::value, "expected at least one target or class, got {}", count);
  const ValueId rows = graph.add("reshape", {listed_floats(node, "coefficients"), graph.integers({count, -1})});
  const ValueId weights = graph.add("transpose", {rows}, {{"perm", Dims{1, 0}}});
  const ValueId scores = graph.add("matmul", {as_feature_rows(node, features_of(node)), weights});
  if (!node.attributes.has("intercepts")) return scores;
  return graph.add("add", {scores, reshaped(node, listed_floats(node, "intercepts"), {graph.integers({count})})});
}

ValueId transformed_scores(NodeContext& node, ValueId scores) {
  const size_t transform = node.attributes.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC"});
  if (transform == 0) return scores;
  return transform == 1 ? node.graph.add("softmax", {scores}, {{"axis", 1}}) : node.graph.add("sigmoid", {scores});
}

ValueIds regress(NodeContext& node) {
  return {transformed_scores(node, linear_scores(node, node.attributes.integer("targets", 1)))};
}

ValueIds classify(NodeContext& node) {
  const Dims labels = node.attributes.get<Dims>("classlabels_ints");
  const ValueId scores = linear_scores(node, std::ssize(labels));
  const ValueId best = node.graph.add("argmax", {scores}, {{"axis", 1}, {"keepdims", 0}});
  return {node.graph.add("gather", {node.graph.integers(labels), best}), transformed_scores(node, scores)};
}

/// The standard does not say what two classes get from one row of coefficients.
std::string lacks_one_row_of_scores(const FileNode& node) {
  const auto* intercepts = node.attributes.find<std::vector<double>>("intercepts");
  return intercepts != nullptr && intercepts->size() == 1 ? "a LinearClassifier with a single score" : "";
}

ValueIds encode_one_hot(NodeContext& node) {
  graph::Builder& graph = node.graph;
  expect_inputs(node, 1);
  const ValueId x = unsqueezed(node, cast_to(node, node[0], DType::int64), {-1});
  const ValueId hits = graph.add("equal", {x, graph.integers(node.attributes.get<Dims>("cats_int64s"))});
  const ValueId y = cast_to(node, hits, DType::float32);
  if (node.attributes.flag("zeros", true)) return {y};
  const ValueId counts = summed(node, cast_to(node, hits, DType::int64), {-1}, false);
  return {guarded(node, y, counts, {.low = 1}, "each value to be in 1 of the categories")};
}

/// Each input is cut off or filled up with zeros to its stated width.
ValueIds join_features(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const Dims widths = node.attributes.get<Dims>("inputdimensions");
  if (widths.size() != node.inputs.size()) {
    fail(ErrorKind::value, "expected a width for each of {} inputs, got {}", node.inputs.size(), widths.size());
  }
  ValueIds parts;
  for (size_t index = 0; index < widths.size(); ++index) {
    const ValueId x = cast_to(node, node[index], DType::float32);
    const ValueId rows = graph[x].rank() > 2 ? graph.add("flatten", {x}, {{"axis", 1}}) : as_feature_rows(node, x);
    const ValueId extra = graph.add("sub", {graph.integers({widths[index]}), length_of(node, rows, 1)});
    parts.push_back(graph.add("pad", {rows, graph.add("concat", {graph.integers({0, 0, 0}), extra}, {{"axis", 0}})}));
  }
  return {graph.add("concat", parts, {{"axis", 1}})};
}

}  // namespace

Translations estimator_nodes() {
  return {
      {"ai.onnx.ml::FeatureVectorizer", "", "inputdimensions", join_features},
      {"ai.onnx.ml::Imputer", "", "imputed_value_floats imputed_value_int64s replaced_value_float replaced_value_int64",
       impute},
      {"ai.onnx.ml::LinearClassifier",
       "",
       "classlabels_ints coefficients intercepts multi_class post_transform",
       classify,
       {},
       lacks_one_row_of_scores},
      {"ai.onnx.ml::LinearRegressor", "", "coefficients intercepts post_transform targets", regress},
      {"ai.onnx.ml::Normalizer", "", "norm", normalize_features},
      {"ai.onnx.ml::OneHotEncoder", "", "cats_int64s zeros", encode_one_hot},
      {"ai.onnx.ml::Scaler", "", "offset scale", scale_features},
  };
}

}  // namespace serrate::onnx
