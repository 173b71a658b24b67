// The numeric operators of classical machine learning.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds tf_idf(NodeContext& node) {
  graph::Builder& graph = node.graph;
  node.attributes.get<std::string>("mode");
  const size_t mode = node.attributes.choice("mode", {"TF", "IDF", "TFIDF"});
  if (is_integer(node.type(0).dtype)) node.inputs[0] = cast_to(node, node[0], DType::int64);
  ValueId counts = direct(node)[0];
  if (mode == 1) counts = graph.add("min", {counts, number_like(node, counts, 1)});
  if (mode == 0 || !node.attributes.has("weights")) return {counts};
  const auto& weights = node.attributes.get<std::vector<double>>("weights");
  const auto& columns = node.attributes.get<Dims>("ngram_indexes");
  if (weights.size() != columns.size()) {
    fail(ErrorKind::value, "expected a weight for each of {} grams, got {}", columns.size(), weights.size());
  }
  std::vector<double> by_column(graph[counts].shape.back().constant());
  for (size_t gram = 0; gram < columns.size(); ++gram) by_column[columns[gram]] = weights[gram];
  return {graph.add("mul", {counts, graph.constant(floats(by_column))})};
}

ValueIds extract_features(NodeContext& node) {
  expect_inputs(node, 2);
  const ValueId x = node.type(0).rank() == 1 ? unsqueezed(node, node[0], {0}) : node[0];
  return {node.graph.add("gather", {x, flattened(node, node[1])}, {{"axis", -1}})};
}

ValueIds binarize(NodeContext& node) {
  expect_inputs(node, 1);
  const ValueId x = widened(node, node[0]);
  const ValueId above = node.graph.add("greater", {x, number_like(node, x, node.attributes.number("threshold", 0))});
  return {cast_to(node, above, node.type(0).dtype)};
}

/// The keys or the values, in whichever form they come.
Constant label_list(const ops::Attributes& attributes, const std::string& name) {
  if (attributes.has(name + "_int64s")) return Constant::integers(attributes.get<Dims>(name + "_int64s"));
  if (attributes.has(name + "_floats")) return floats(attributes.get<std::vector<double>>(name + "_floats"));
  return attributes.get<Constant>(name + "_tensor");
}

ValueIds encode_labels(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ops::Attributes& given = node.attributes;
  const Constant keys = label_list(given, "keys");
  const Constant values = label_list(given, "values");
  if (keys.shape != values.shape) {
    fail(ErrorKind::value, "expected a value for each key, got {} and {}", shape_text(values.shape),
         shape_text(keys.shape));
  }
  const Constant fallback = given.has("default_tensor") ? given.get<Constant>("default_tensor")
                            : is_float(values.dtype)    ? floats({given.number("default_float", -0.0)})
                                                        : Constant::integers(Dims{given.integer("default_int64", -1)});
  // A missing key has the place -1, which is the end of the table.
  const ValueId last = reshaped(node, cast_to(node, graph.constant(fallback), values.dtype), {graph.integers({1})});
  const ValueId table = graph.add("concat", {graph.constant(values), last}, {{"axis", 0}});
  return {graph.add("gather", {table, graph.add("find_keys", node.inputs, {{"keys", keys}})})};
}

ValueIds tree_ensemble(NodeContext& node) {
  expect_floats(node, 0);
  const DType dtype = node.type(0).dtype;
  node.inputs[0] = cast_to(node, node[0], DType::float64);
  ValueId scores = direct(node)[0];
  const int64_t transform = node.attributes.integer("post_transform", 0);
  if (transform == 1) scores = node.graph.add("softmax", {scores}, {{"axis", 1}});
  if (transform == 2) scores = node.graph.add("sigmoid", {scores});
  return {cast_to(node, scores, dtype)};
}

std::string lacks_transform(const FileNode& node) {
  const int64_t* code = node.attributes.find<int64_t>("post_transform");
  return code != nullptr && (*code < 0 || *code > 2) ? fmt::format("post_transform {} of TreeEnsemble", *code) : "";
}

constexpr std::string_view gram_attributes =
    "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights";
constexpr std::string_view label_attributes =
    "default_float default_int64 default_string default_tensor keys_floats keys_int64s keys_tensor values_floats "
    "values_int64s values_tensor";
constexpr std::string_view tree_attributes =
    "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids "
    "nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs "
    "nodes_truenodeids post_transform tree_roots";

}  // namespace

Translations feature_nodes() {
  return {
      {"TfIdfVectorizer", "count_grams", gram_attributes, tf_idf},
      {"ai.onnx.ml::ArrayFeatureExtractor", "", "", extract_features, {1}},
      {"ai.onnx.ml::Binarizer", "", "threshold", binarize},
      {"ai.onnx.ml::LabelEncoder", "", label_attributes, encode_labels},
      {"ai.onnx.ml::TreeEnsemble", "tree_ensemble", tree_attributes, tree_ensemble, {}, lacks_transform},
  };
}

}  // namespace serrate::onnx
