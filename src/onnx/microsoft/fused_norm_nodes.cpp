// Norms together with the sums and embeddings before them. Half floats compute in float32 and round once.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

ValueId widened_input(NodeContext& node, size_t index) {
  if (!node.has(index)) return graph::omitted;
  expect_floats(node, index);
  return widened(node, node[index]);
}

ValueId plus_widened(NodeContext& node, ValueId x, size_t index) {
  return node.has(index) ? node.graph.add("add", {x, widened_input(node, index)}) : x;
}

/// One over the root of the mean square from `axis` on.
ValueId inverse_root_mean_square(NodeContext& node, ValueId x, int64_t axis, double epsilon) {
  graph::Builder& graph = node.graph;
  const size_t rank = graph[x].rank();
  const ValueId axes = graph.integers(axes_from(normalize_axis(axis, rank), rank));
  const ValueId mean = graph.add("reduce_mean", {graph.add("mul", {x, x}), axes});
  const ValueId root = graph.add("sqrt", {graph.add("add", {mean, number_like(node, x, epsilon)})});
  return in_float32(node, graph.add("reciprocal", {root}));
}

ValueIds simplified_norm(NodeContext& node) {
  expect_inputs(node, 2);
  const int64_t axis = node.attributes.integer("axis", -1);
  const double epsilon = node.attributes.number("epsilon", 1e-5F);
  const ValueId x = widened_input(node, 0);
  const ValueId y =
      standard(node, "RMSNormalization", {x, widened_input(node, 1)}, {{"axis", axis}, {"epsilon", epsilon}})[0];
  ValueIds results = {cast_to(node, y, node.type(1).dtype)};
  if (node.output_count > 1) results.push_back(inverse_root_mean_square(node, x, axis, epsilon));
  return results;
}

/// The bias comes first, so that a product before the node takes both sums into its epilogue.
ValueId skip_sum(NodeContext& node, size_t bias) {
  expect_inputs(node, bias + 1);
  return node.graph.add("add", {plus_widened(node, widened(node, node[0]), bias), widened(node, node[1])});
}

double tiny_epsilon(const NodeContext& node) { return node.attributes.number("epsilon", 1e-12F); }

bool gives_statistics(const NodeContext& node) { return gives_output(node, 1) || gives_output(node, 2); }

ValueIds skip_norm(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  const ValueId sum = skip_sum(node, 4);
  ValueIds results = standard(node, "LayerNormalization", {sum, widened_input(node, 2), widened_input(node, 3)},
                              {{"epsilon", tiny_epsilon(node)}}, gives_statistics(node) ? 3 : 1);
  results.resize(3, graph::omitted);
  return {cast_to(node, results[0], dtype), results[1], results[2], cast_to(node, sum, dtype)};
}

ValueIds skip_simplified_norm(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  const ValueId sum = skip_sum(node, 3);
  const double epsilon = tiny_epsilon(node);
  const ValueId y = standard(node, "RMSNormalization", {sum, widened_input(node, 2)}, {{"epsilon", epsilon}})[0];
  ValueIds results = {cast_to(node, y, dtype), graph::omitted, graph::omitted, cast_to(node, sum, dtype)};
  if (!gives_statistics(node)) return results;
  // This norm takes the mean for 0.
  results[2] = inverse_root_mean_square(node, sum, -1, epsilon);
  results[1] = node.graph.add("expand", {scalar(node, DType::float32, 0), node.graph.add("shape", {results[2]})});
  return results;
}

/// What the two embedding norms share. `read` gives an input's rows at some indices as floats, or with none all of it.
ValueIds embed_and_normalize(NodeContext& node, DType dtype, ValueId positions,
                             FunctionRef<ValueId(size_t, ValueId)> read) {
  graph::Builder& graph = node.graph;
  if (node.type(0).rank() != 2) fail(ErrorKind::value, "expected ids of (batch, length), got {}", node.type(0).text());
  if (node.has(1) != node.has(4)) fail(ErrorKind::value, "expected both segment ids and their embedding, or neither");
  if (positions == graph::omitted) positions = count_up(node, length_of(node, node[0], 1), "a length");
  ValueId sum = graph.add("add", {read(2, node[0]), read(3, positions)});
  if (node.has(1)) sum = graph.add("add", {sum, read(4, node[1])});
  // With the batch of the ids in both results, Attention can tell at load what kind of mask it is given.
  sum = reshaped(node, sum, {graph.add("shape", {node[0]}), length_of(node, sum, -1)});
  const ValueId y = standard(node, "LayerNormalization", {sum, read(5, graph::omitted), read(6, graph::omitted)},
                             {{"epsilon", tiny_epsilon(node)}})[0];
  // The number of real tokens, which Attention takes as their end.
  ValueId counts = graph.add("expand", {scalar(node, DType::int32, 0), length_of(node, node[0], 0)});
  if (node.has(7)) {
    const ValueId is_real = graph.add("equal", {node[7], number_like(node, node[7], 1)});
    counts =
        reshaped(node, summed(node, cast_to(node, is_real, DType::int32), {1}, false), {length_of(node, node[0], 0)});
  }
  return {cast_to(node, y, dtype), counts, cast_to(node, sum, dtype)};
}

ValueId rows_at(NodeContext& node, size_t table, ValueId indices) {
  return indices == graph::omitted ? node[table] : node.graph.add("gather", {node[table], indices});
}

ValueIds embedding_norm(NodeContext& node) {
  expect_inputs(node, 9);
  return embed_and_normalize(node, node.type(2).dtype, optional_input(node, 8), [&](size_t table, ValueId indices) {
    expect_floats(node, table);
    return widened(node, rows_at(node, table, indices));
  });
}

/// The five tables have their scales from input 8 on, and their zero points from input 13 on.
ValueIds quantized_embedding_norm(NodeContext& node) {
  expect_inputs(node, 18);
  return embed_and_normalize(node, DType::float32, graph::omitted, [&](size_t table, ValueId indices) {
    return standard(node, "DequantizeLinear", {rows_at(node, table, indices), node[table + 6], node[table + 11]})[0];
  });
}

/// GroupNorm, and SkipGroupNorm, which has two more inputs and gives their sum too.
ValueIds image_group_norm(NodeContext& node) {
  expect_inputs(node, node.proto.type == "GroupNorm" ? 3 : 5);
  graph::Builder& graph = node.graph;
  if (node.type(0).rank() != 4) fail(ErrorKind::value, "expected an input of 4 axes, got {}", node.type(0).text());
  const int64_t activation = node.attributes.get<int64_t>("activation");
  if (activation != 0 && activation != 1) fail(ErrorKind::value, "expected 0 or 1 as activation, got {}", activation);
  const bool is_last = node.attributes.flag("channels_last", true);
  ValueId sum = widened_input(node, 0);
  if (node.has(3)) {
    const ValueId skip = widened_input(node, 3);
    const Dims pixels = is_last ? Dims{1, 2} : Dims{2, 3};
    sum = graph.add("add", {sum, graph[skip].rank() == 2 ? unsqueezed(node, skip, pixels) : skip});
  }
  if (node.has(4)) {
    const ValueId bias = widened_input(node, 4);
    sum = graph.add("add", {sum, is_last ? bias : unsqueezed(node, bias, {1, 2})});
  }
  ValueId y =
      standard(node, "GroupNormalization",
               {is_last ? permuted(node, sum, {0, 3, 1, 2}) : sum, widened(node, node[1]), widened(node, node[2])},
               {{"num_groups", node.attributes.get<int64_t>("groups")},
                {"epsilon", node.attributes.number("epsilon", 1e-5F)}})[0];
  if (activation == 1) y = graph.add("mul", {y, graph.add("sigmoid", {y})});
  const DType dtype = node.type(0).dtype;
  return {cast_to(node, is_last ? permuted(node, y, {0, 2, 3, 1}) : y, dtype), cast_to(node, sum, dtype)};
}

}  // namespace

Translations fused_norm_nodes() {
  return {
      {"SimplifiedLayerNormalization", "", "axis epsilon stash_type", simplified_norm},
      {"com.microsoft::EmbedLayerNormalization", "", "epsilon mask_index_type", embedding_norm},
      {"com.microsoft::GroupNorm", "", "activation channels_last epsilon groups", image_group_norm},
      {"com.microsoft::QEmbedLayerNormalization", "", "epsilon", quantized_embedding_norm},
      {"com.microsoft::SkipGroupNorm", "", "activation channels_last epsilon groups", image_group_norm},
      {"com.microsoft::SkipLayerNormalization", "", "epsilon", skip_norm},
      {"com.microsoft::SkipSimplifiedLayerNormalization", "", "epsilon", skip_simplified_norm},
  };
}

}  // namespace serrate::onnx
