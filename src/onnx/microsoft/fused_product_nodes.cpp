// Convolutions and products together with what ONNX Runtime has fused into them. They are taken apart here, and our
// own rules fuse them again.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/plain_text.h"
#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

struct FusedActivation {
  std::string_view type;
  /// The standard node's attributes, in the order in which FusedConv lists their values.
  std::array<std::string_view, 2> numbers = {};
};

const FusedActivation& fused_activation(const NodeContext& node) {
  static constexpr std::array<FusedActivation, 12> known = {{
      {"Clip", {"min", "max"}},
      {"Elu", {"alpha"}},
      {"HardSigmoid", {"alpha", "beta"}},
      {"HardSwish"},
      {"LeakyRelu", {"alpha"}},
      {"Relu"},
      {"Selu", {"alpha", "gamma"}},
      {"Sigmoid"},
      {"Softplus"},
      {"Softsign"},
      {"Tanh"},
      {"ThresholdedRelu", {"alpha"}},
  }};
  const auto& type = node.attributes.get<std::string>("activation");
  const auto* found = std::ranges::find(known, type, &FusedActivation::type);
  if (found == known.end()) fail(ErrorKind::value, "activation \"{}\" is not supported", shown(type));
  return *found;
}

ops::Attributes attributes_without(const NodeContext& node, std::initializer_list<std::string_view> names) {
  ops::Attributes attributes = node.attributes;
  for (const std::string_view name : names) attributes.erase(name);
  return attributes;
}

ValueIds fused_convolution(NodeContext& node) {
  expect_inputs(node, 4);
  const ValueId y = plus_input(node,
                               standard(node, "Conv", {node[0], node[1], optional_input(node, 2)},
                                        attributes_without(node, {"activation", "activation_params"}))[0],
                               3);
  if (!node.attributes.has("activation")) return {y};
  const FusedActivation& activation = fused_activation(node);
  const auto* values = node.attributes.find<std::vector<double>>("activation_params");
  ops::Attributes attributes;
  for (size_t index = 0; index < activation.numbers.size() && !activation.numbers[index].empty(); ++index) {
    if (values == nullptr || index >= values->size()) {
      fail(ErrorKind::value, "activation_params lacks the {} of {}", activation.numbers[index], activation.type);
    }
    attributes.set(activation.numbers[index], (*values)[index]);
  }
  return standard(node, activation.type, {y}, attributes);
}

/// The weights have their channels last too.
ValueIds channels_last_convolution(NodeContext& node) {
  expect_inputs(node, 3);
  const auto channels_first = [&](size_t index) { return permuted(node, node[index], {0, 3, 1, 2}); };
  const ValueIds inputs = {channels_first(0), channels_first(1), optional_input(node, 2)};
  return {permuted(node, standard(node, "Conv", inputs, node.attributes)[0], {0, 2, 3, 1})};
}

ValueIds fused_gemm(NodeContext& node) {
  expect_inputs(node, 3);
  const ValueId y = standard(node, "Gemm", node.inputs, node.attributes)[0];
  if (!node.attributes.has("activation")) return {y};
  const FusedActivation& activation = fused_activation(node);
  ops::Attributes attributes;
  for (const std::string_view number : activation.numbers) {
    const std::string name = fmt::format("activation_{}", number);
    if (node.attributes.has(name)) attributes.set(number, node.attributes.get<double>(name));
  }
  return standard(node, activation.type, {y}, attributes);
}

/// `transBatch` moves the first axis to the last place but one, and `trans` then swaps the last two.
ValueIds fused_matmul(NodeContext& node) {
  expect_inputs(node, 2);
  const auto operand = [&](size_t index, std::string_view letter) {
    const size_t rank = node.type(index).rank();
    if (rank < 2) return node[index];
    Dims order = axes_from(0, rank);
    if (node.attributes.flag(fmt::format("transBatch{}", letter))) {
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
    }
    if (node.attributes.flag(fmt::format("trans{}", letter))) std::swap(order[rank - 2], order[rank - 1]);
    return permuted(node, node[index], order);
  };
  const ValueId product = node.graph.add("matmul", {operand(0, "A"), operand(1, "B")});
  return {scaled(node, product, node.attributes.number("alpha", 1))};
}

ValueIds gemm_fast_gelu(NodeContext& node) {
  expect_inputs(node, 3);
  return {node.graph.add("gelu_tanh", {plus_input(node, node.graph.add("matmul", {node[0], node[1]}), 2)})};
}

ValueIds dynamically_quantized_matmul(NodeContext& node) {
  expect_inputs(node, 5);
  const ValueId y =
      product_of_quantized(node, quantized_now(node, node[0]), {node[1], node[2], optional_input(node, 3)});
  return {plus_input(node, y, 4)};
}

ValueIds matmul_integer_to_float(NodeContext& node) {
  expect_inputs(node, 7);
  ValueId y = product_of_quantized(node, {node[0], node[2], optional_input(node, 4)},
                                   {node[1], node[3], optional_input(node, 5)});
  if (node.has(6)) y = node.graph.add("add", {y, float32_input(node, 6)});
  return {cast_to(node, y, node.type(2).dtype)};
}

}  // namespace

QuantizedOperand quantized_now(NodeContext& node, ValueId x) {
  const ValueIds results = standard(node, "DynamicQuantizeLinear", {x}, {}, 3);
  return {results[0], results[1], results[2]};
}

ValueId product_of_quantized(NodeContext& node, const QuantizedOperand& a, const QuantizedOperand& b) {
  graph::Builder& graph = node.graph;
  const auto factor = [&](ValueId scale) {
    if (scale == graph::omitted) fail(ErrorKind::value, "a scale is missing");
    return in_float32(node, graph[scale].count() == 1 ? as_scalar(node, scale) : scale);
  };
  const ValueId sums = standard(node, "MatMulInteger", {a.data, b.data, a.zero, b.zero})[0];
  return graph.add("mul", {in_float32(node, sums), graph.add("mul", {factor(a.scale), factor(b.scale)})});
}

Translations fused_product_nodes() {
  return {
      {"com.microsoft::DynamicQuantizeMatMul", "", "", dynamically_quantized_matmul},
      {"com.microsoft::FusedConv", "",
       "activation activation_params auto_pad dilations group kernel_shape pads strides", fused_convolution},
      {"com.microsoft::FusedGemm", "",
       "activation activation_alpha activation_beta activation_gamma alpha beta transA transB", fused_gemm},
      {"com.microsoft::FusedMatMul", "", "alpha transA transB transBatchA transBatchB", fused_matmul},
      {"com.microsoft::GemmFastGelu", "", "", gemm_fast_gelu},
      {"com.microsoft::MatMulIntegerToFloat", "", "", matmul_integer_to_float},
      {"com.microsoft::NhwcConv", "", "auto_pad dilations group kernel_shape pads strides", channels_last_convolution},
      {"com.microsoft::TransposeMatMul", "", "alpha transA transB", fused_matmul},
  };
}

}  // namespace serrate::onnx
