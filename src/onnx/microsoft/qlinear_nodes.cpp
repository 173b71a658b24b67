// Operators on statically quantised tensors. Each is a float operator between conversions, which is also how a QDQ file
// spells it, so one set of rules fuses both.

#include <algorithm>

#include "base/fail.h"
#include "onnx/microsoft/microsoft.h"

namespace serrate::onnx {
namespace {

/// The floats of the tensor whose bytes, scale and optional zero point are the inputs from `first` on.
ValueId dequantized_input(NodeContext& node, size_t first, int64_t axis = 1) {
  const DType dtype = node.type(first).dtype;
  if (dtype != DType::int8 && dtype != DType::uint8)
    fail(ErrorKind::type, "expected int8 or uint8 as input {}, got {}", first, node.type(first).text());
  return standard(node, "DequantizeLinear", {node[first], node[first + 1], optional_input(node, first + 2)},
                  {{"axis", axis}})[0];
}

void expect_one_scale(const NodeContext& node, size_t index) {
  if (node.type(index).count().known().value_or(1) != 1)
    fail(ErrorKind::value, "expected one scale as input {}, got {}", index, node.type(index).text());
}

/// The same for a tensor that has one scale.
ValueId real_input(NodeContext& node, size_t first) {
  expect_one_scale(node, first + 1);
  return dequantized_input(node, first);
}

/// Quantises by input `scale` and the zero point after it. Without that, the result has the type of input 0.
ValueIds quantized_result(NodeContext& node, ValueId y, size_t scale) {
  expect_one_scale(node, scale);
  const ValueId zero = node.has(scale + 1) ? node[scale + 1] : scalar(node, node.type(0).dtype, 0);
  return standard(node, "QuantizeLinear", {y, node[scale], zero});
}

/// Runs `build`, which wants its channels on axis 1, on a tensor that may have them last.
ValueId with_channels_first(NodeContext& node, ValueId x, bool are_last, FunctionRef<ValueId(ValueId)> build) {
  node.attributes.erase("channels_last");
  const size_t rank = node.graph[x].rank();
  if (rank < 3) fail(ErrorKind::type, "expected at least 3 axes as input 0, got {}", node.type(0).text());
  if (!are_last) return build(x);
  Dims first = axes_from(0, rank);
  Dims last = first;
  std::rotate(first.begin() + 1, first.end() - 1, first.end());
  std::rotate(last.begin() + 1, last.begin() + 2, last.end());
  return node.graph.add("transpose", {build(node.graph.add("transpose", {x}, {{"perm", first}}))}, {{"perm", last}});
}

// In these tables a target is the standard's operator.

ValueIds qlinear_unary(NodeContext& node) {
  expect_inputs(node, 5);
  return quantized_result(node, standard(node, node.target, {real_input(node, 0)}, node.attributes)[0], 3);
}

ValueIds qlinear_binary(NodeContext& node) {
  expect_inputs(node, 8);
  return quantized_result(node, standard(node, node.target, {real_input(node, 0), real_input(node, 3)})[0], 6);
}

ValueIds qlinear_pool(NodeContext& node) {
  expect_inputs(node, 5);
  return {with_channels_first(node, node[0], node.attributes.flag("channels_last"), [&](ValueId x) {
    node.inputs[0] = x;
    return qlinear_unary(node)[0];
  })};
}

ValueIds nhwc_max_pool(NodeContext& node) {
  expect_inputs(node, 1);
  const auto pool = [&](ValueId x) { return standard(node, node.target, {x}, node.attributes)[0]; };
  return {with_channels_first(node, node[0], true, pool)};
}

ValueIds qlinear_conv(NodeContext& node) {
  return {with_channels_first(node, node[0], node.attributes.flag("channels_last"), [&](ValueId x) {
    node.inputs[0] = x;
    return standard(node, node.target, node.inputs, node.attributes)[0];
  })};
}

/// `opset` is that of the Softmax which it stands for. Unlike there, the default axis is always the last.
ValueIds qlinear_softmax(NodeContext& node) {
  expect_inputs(node, 5);
  const bool flattens = node.attributes.get<int64_t>("opset") < 13;
  const int64_t axis = normalize_axis(node.attributes.integer("axis", -1), node.type(0).rank());
  ops::Attributes attributes = {{"axis", axis}};
  if (flattens && axis + 1 < std::ssize(node.type(0).shape)) attributes.set("flatten", 1);
  return quantized_result(node, node.graph.add("softmax", {real_input(node, 0)}, attributes), 3);
}

ValueIds qlinear_concat(NodeContext& node) {
  if (node.inputs.size() < 5 || node.inputs.size() % 3 != 2) {
    fail(ErrorKind::value, "expected a scale and a zero point, and three inputs for each tensor, got {} inputs",
         node.inputs.size());
  }
  ValueIds pieces;
  for (size_t first = 2; first < node.inputs.size(); first += 3) pieces.push_back(real_input(node, first));
  expect_one_scale(node, 0);
  return standard(node, "QuantizeLinear", {standard(node, node.target, pieces, node.attributes)[0], node[0], node[1]});
}

ValueIds qlinear_where(NodeContext& node) {
  expect_inputs(node, 9);
  const ValueId y = standard(node, node.target, {node[0], real_input(node, 1), real_input(node, 4)})[0];
  expect_one_scale(node, 7);
  return standard(node, "QuantizeLinear", {y, node[7], node[8]});
}

/// The bias is int32 in steps of the sums. Without a scale for the result, that is float32.
ValueIds quantized_gemm(NodeContext& node) {
  expect_inputs(node, 9);
  ValueIds operands = {real_input(node, 0), dequantized_input(node, 3, node.attributes.flag("transB") ? 0 : 1)};
  if (node.has(6)) {
    if (node.type(6).dtype != DType::int32)
      fail(ErrorKind::type, "expected an int32 bias, got {}", node.type(6).text());
    const ValueId scales = node.graph.add("mul", {as_scalar(node, node[1]), node[4]});
    const ValueId steps = scaled(node, scales, node.attributes.number("alpha", 1));
    operands.push_back(node.graph.add("mul", {cast_to(node, node[6], DType::float32), steps}));
  }
  const ValueId y = standard(node, node.target, operands, node.attributes)[0];
  return node.has(7) ? quantized_result(node, y, 7) : ValueIds{y};
}

/// These compute in float32, whatever the type of the scale.
ValueIds as_standard_conversion(NodeContext& node) {
  const ValueId scale = node[1];
  if (node.target == "QuantizeLinear") node.inputs[1] = in_float32(node, scale);
  return standard(node, node.target, node.inputs, node.attributes);
}

}  // namespace

Translations qlinear_nodes() {
  return {
      {"com.microsoft::DequantizeLinear", "DequantizeLinear", "axis", as_standard_conversion},
      {"com.microsoft::NhwcMaxPool", "MaxPool", "auto_pad ceil_mode dilations kernel_shape pads strides",
       nhwc_max_pool},
      {"com.microsoft::QGemm", "Gemm", "alpha transA transB", quantized_gemm},
      {"com.microsoft::QLinearAdd", "Add", "", qlinear_binary},
      {"com.microsoft::QLinearAveragePool", "AveragePool",
       "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", qlinear_pool},
      {"com.microsoft::QLinearConcat", "Concat", "axis", qlinear_concat},
      {"com.microsoft::QLinearConv", "QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides",
       qlinear_conv},
      {"com.microsoft::QLinearGlobalAveragePool", "GlobalAveragePool", "channels_last", qlinear_pool},
      {"com.microsoft::QLinearLeakyRelu", "LeakyRelu", "alpha", qlinear_unary},
      {"com.microsoft::QLinearMul", "Mul", "", qlinear_binary},
      {"com.microsoft::QLinearReduceMean", "ReduceMean", "axes keepdims", qlinear_unary},
      {"com.microsoft::QLinearSigmoid", "Sigmoid", "", qlinear_unary},
      {"com.microsoft::QLinearSoftmax", "Softmax", "axis opset", qlinear_softmax},
      {"com.microsoft::QLinearWhere", "Where", "", qlinear_where},
      {"com.microsoft::QuantizeLinear", "QuantizeLinear", "axis", as_standard_conversion},
  };
}

}  // namespace serrate::onnx
