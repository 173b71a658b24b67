// Products with weights, and what can be done to their results while these are still in the cache.

#include "kernels/products/integer_matmul.h"
#include "kernels/products/linear.h"
#include "ops/prepared.h"
#include "passes/fusion.h"

namespace serrate::passes {
namespace {

bool has_activation(const Match& match) { return match.attributes("linear").has("activation"); }

/// Exporters flatten the rows for a Gemm and unflatten them after it, which would hide what follows.
std::optional<ValueId> move_view(const Match& match) {
  graph::Lengths shape = match.source()[match.root()].shape;
  if (shape.empty() || shape.back() != match["linear"].shape.back()) return std::nullopt;
  shape.back() = match["x"].shape.back();
  const ValueId x = match.target().add("view", {match.copy("x")}, {{"shape", shape}});
  return match.target().add("linear", {x, match.copy("bias")}, match.attributes("linear"));
}

/// The places of a layer's inputs.
enum Input : size_t { data, bias, residual, zero_point, data_scale, column_scales };

/// The matched layer again, with these further inputs.
ValueId rebuilt(const Match& match, std::initializer_list<std::pair<Input, ValueId>> added,
                const ops::Attributes& attributes) {
  const graph::Node& node = *match.source().producer(match.id("linear"));
  graph::ValueIds inputs(column_scales + 1, graph::omitted);
  for (size_t index = 0; index < node.inputs.size(); ++index)
    inputs[index] = match.target().copy_of(node.inputs[index]);
  for (const auto& [index, value] : added) inputs[index] = value;
  return match.target().add(node.op->name(), inputs, attributes);
}

bool is_open(const Match& match) { return match["linear"].dtype == DType::float32 && !has_activation(match); }

/// Dynamic quantisation scales an integer product by the data's one scale, times the weights' constant ones.
std::optional<ValueId> absorb_scales(const Match& match) {
  const graph::Value& product = match["linear"];
  if (match["floats"].dtype != DType::float32 || (match.has("scale") && match["scale"].rank() != 0))
    return std::nullopt;
  const graph::Value& columns = match["columns"];
  if (columns.count() != 1 && !spans_last_axes(columns, product, 1)) return std::nullopt;
  graph::Rewriter& target = match.target();
  const ValueId each =
      target.add("expand", {match.copy("columns"), target.integers({product.shape.back().constant()})});
  const ValueId all =
      match.has("scale") ? match.copy("scale") : target.constant(ops::Constant::scalar(DType::float32, 1));
  return rebuilt(match, {{data_scale, all}, {column_scales, each}}, match.attributes("linear"));
}

std::optional<ValueId> absorb_bias(const Match& match) {
  if (!is_open(match) || match.has("bias") || !spans_last_axes(match["row"], match["linear"], 1)) return std::nullopt;
  return rebuilt(match, {{bias, match.copy("row")}}, match.attributes("linear"));
}

std::optional<ValueId> absorb_linear_residual(const Match& match) {
  const graph::Value& addend = match["addend"];
  // A constant is the same for every sample, so it would keep the product from running packed.
  const bool fits = !addend.is_constant() && addend.shape == match["linear"].shape;
  if (!fits || !is_open(match) || match.id("addend") == match.id("linear")) return std::nullopt;
  return rebuilt(match, {{residual, match.copy("addend")}}, match.attributes("linear"));
}

std::optional<ValueId> absorb_linear_activation(const Match& match) {
  if (!is_open(match)) return std::nullopt;
  ops::Attributes attributes = match.attributes("linear");
  attributes.set("activation", std::string(match.source().producer(match.root())->op->name()));
  return rebuilt(match, {}, attributes);
}

bool is_constant_matrix(const graph::Value& value) {
  return value.is_constant() && value.rank() == 2 && value.count() != 0;
}

/// A layer of either kind, whose residual fits that pattern.
Pattern layer(const Pattern& addend) {
  const std::vector<Pattern> inputs = {any("x"), any("bias"), addend, any(), any(), any()};
  return either({op("linear", inputs), op("integer_linear", inputs)}).as("linear");
}

}  // namespace

void pack_weights(Graph& graph, const RuleNames& off, DType precision) {
  pack_filters(graph, off);
  if (is_off(off, "linear")) return;
  std::map<std::pair<ValueId, ValueId>, ops::Attributes> packed;
  graph::Rewriter target(graph, graph.input_types(), graph::ShapeChains::keep);
  graph = target.run([&](const graph::Node& node) -> std::optional<ValueId> {
    const bool is_integer = node.op->name() == "integer_matmul";
    if ((!is_integer && node.op->name() != "matmul") || !is_constant_matrix(graph[node.inputs[1]])) return std::nullopt;
    const graph::Value& weights = graph[node.inputs[1]];
    const kernels::Strided block = weights.constant().block();
    ops::Attributes& attributes = packed[{node.inputs[1], node.inputs.back()}];
    if (!is_integer) {
      if (weights.dtype != DType::float32) return std::nullopt;
      if (!attributes.has("weights")) {
        attributes.set("weights", ops::prepare<kernels::PackedMatrix>(weights.text(), block, precision));
        if (precision != DType::float32) attributes.set("precision", precision);
      }
      return target.add("linear", {target.copy_of(node.inputs[0])}, attributes);
    }
    const graph::Value& zeros = graph[node.inputs[3]];
    if (!zeros.is_constant() || graph[node.inputs[2]].rank() != 0) return std::nullopt;
    if (!attributes.has("weights")) {
      attributes.set("weights", ops::prepare<kernels::PackedIntegers>(weights.text(), block, zeros.constant().block()));
    }
    return target.add("integer_linear",
                      {target.copy_of(node.inputs[0]), graph::omitted, graph::omitted, target.copy_of(node.inputs[2])},
                      attributes);
  });
}

std::vector<Rule> linear_rules() {
  const Pattern exact = op("integer_linear", {any(), any(), any(), any()}).as("linear");
  const Pattern scales = either({through("mul", {any("scale"), constant("columns")}), constant("columns")});
  std::vector<Pattern> activations;
  for (const char* name : {"relu", "gelu", "gelu_tanh", "tanh", "sigmoid"})
    activations.push_back(op(name, {layer(any())}));
  return {
      {"integer_scales", op("mul", {op("cast", {exact}).as("floats"), scales}), absorb_scales},
      {"bias", op("add", {layer(nothing()), constant("row")}), absorb_bias},
      {"linear_view", op("view", {op("linear", {any("x"), any("bias")}).as("linear")}), move_view},
      {"residual", op("add", {layer(nothing()), any("addend")}), absorb_linear_residual},
      {"activation", either(activations), absorb_linear_activation},
  };
}

}  // namespace serrate::passes
