// Products with constant matrices become layers, and take in their scales and their bias.

#include "ops/block_weights.h"
#include "ops/layer.h"
#include "passes/fusion.h"

namespace serrate::passes {
namespace {

const graph::Node& linear_node(const Match& match) { return *match.source().producer(match.id("linear")); }

graph::ValueIds copied_inputs(const Match& match) {
  graph::ValueIds inputs;
  for (const ValueId id : linear_node(match).inputs) inputs.push_back(match.target().copy_of(id));
  return inputs;
}

/// Exporters flatten the rows for a Gemm and unflatten them after it, which would hide what follows.
std::optional<ValueId> move_view(const Match& match) {
  graph::Lengths shape = match.source()[match.root()].shape;
  if (shape.empty() || shape.back() != match["linear"].shape.back()) return std::nullopt;
  shape.back() = match.source()[linear_node(match).inputs[0]].shape.back();
  graph::ValueIds inputs = copied_inputs(match);
  inputs[0] = match.target().add("view", {inputs[0]}, {{"shape", shape}});
  return match.target().add(linear_node(match).op, inputs)[0];
}

/// Dynamic quantisation scales an integer product by the data's one scale, times the weights' constant ones.
std::optional<ValueId> absorb_scales(const Match& match) {
  const graph::Value& product = match["linear"];
  if (match["floats"].dtype != DType::float32 || (match.has("scale") && match["scale"].rank() != 0))
    return std::nullopt;
  const graph::Value& columns = match["columns"];
  if (columns.count() != 1 && !spans_last_axes(columns, product, 1)) return std::nullopt;
  graph::Rewriter& target = match.target();
  graph::ValueIds inputs = copied_inputs(match);
  inputs.push_back(match.has("scale") ? match.copy("scale")
                                      : target.constant(ops::Constant::scalar(DType::float32, 1)));
  inputs.push_back(target.add("expand", {match.copy("columns"), target.integers({product.shape.back().constant()})}));
  return target.add(linear_node(match).op, inputs)[0];
}

std::optional<ValueId> absorb_bias(const Match& match) {
  const graph::Value& product = match["linear"];
  const auto& layer = static_cast<const ops::Layer&>(*linear_node(match).op);
  if (product.dtype != DType::float32 || !spans_last_axes(match["row"], product, 1)) return std::nullopt;
  const Epilogue epilogue{.shift = repeated(match["row"], product.shape.back().constant())};
  return match.target().add(layer.with(ops::with_epilogue(layer.attributes(), epilogue)), copied_inputs(match))[0];
}

}  // namespace

void find_linear_layers(Graph& graph) {
  const ops::OperatorPointer of_floats = ops::make("linear");
  const ops::OperatorPointer of_integers = ops::make("integer_linear");
  // The new node reads the same values and gives the same type, so it can simply take the old one's place.
  for (graph::Node& node : graph.nodes) {
    const bool is_integer = made_by(graph, node.outputs[0], "integer_matmul") != nullptr;
    if (!is_integer && made_by(graph, node.outputs[0], "matmul") == nullptr) continue;
    const graph::ValueIds& inputs = node.inputs;
    const graph::Value& weights = graph[inputs[1]];
    if (!weights.is_constant() || weights.rank() != 2 || weights.count() == 0) continue;
    if (is_integer && graph[inputs[3]].is_constant() && graph[inputs[2]].rank() == 0) {
      node.op = of_integers;
      node.inputs = {inputs[0], inputs[1], graph::omitted, inputs[3], inputs[2]};
    } else if (weights.dtype == DType::float32) {
      node.op = of_floats;
    }
  }
}

std::vector<Rule> linear_rules() {
  // These come before the other rules of the epilogue, so a layer that they match has at most a bias.
  const Pattern floats =
      either({op("linear", {any(), any()}), op("block_linear", std::vector(1 + ops::block_inputs, any()))})
          .as("linear");
  const Pattern exact = op("integer_linear", std::vector(5, any())).as("linear");
  const Pattern scaled = op("integer_linear", std::vector(7, any())).as("linear");
  const Pattern scales = either({through("mul", {any("scale"), constant("columns")}), constant("columns")});
  return {
      {"integer_scales", op("mul", {op("cast", {exact}).as("floats"), scales}), absorb_scales},
      {"bias", op("add", {either({floats, scaled}), constant("row")}), absorb_bias},
      {"linear_view", op("view", {floats}), move_view},
  };
}

}  // namespace serrate::passes
