// Quantisation, and products and convolutions of quantised tensors.

#include "onnx/nodes/quantized_nodes.h"

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/types.h"

namespace serrate::onnx {
namespace {

/// The type that an attribute names, where 0 names none.
std::optional<DType> named_type(const NodeContext& node, std::string_view attribute) {
  const int64_t code = node.attributes.integer(attribute, 0);
  return code == 0 ? std::nullopt : dtype_of_code(code);
}

std::string lacks_type(const FileNode& node) {
  for (const char* attribute : {"output_dtype", "precision"}) {
    const int64_t* code = node.attributes.find<int64_t>(attribute);
    if (code != nullptr && *code != 0 && !dtype_of_code(*code)) return "element type " + name_of_code(*code);
  }
  return "";
}

ValueId as_float(NodeContext& node, ValueId x) { return cast_to(node, x, DType::float32); }

/// A scale or zero point in a shape that broadcasts: one element as a scalar, and a vector with `after` axes behind it.
ValueId spread(NodeContext& node, ValueId x, size_t after) {
  if (node.graph[x].count() == 1) return node.graph.add("reshape", {x, node.graph.integers({})});
  if (node.graph[x].rank() != 1) return x;
  return node.graph.add("unsqueeze", {x, node.graph.integers(axes_from(1, after + 1))});
}

/// The same for a zero point that may be omitted.
ValueId zero_point(NodeContext& node, size_t index, DType dtype, size_t after) {
  if (!node.has(index)) return scalar(node, dtype, 0);
  if (node.type(index).dtype != dtype) {
    fail(ErrorKind::type, "expected a zero point of {} as input {}, got {}", name(dtype), index,
         node.type(index).text());
  }
  return spread(node, node[index], after);
}

/// Adds the target for one scale, one for each index of an axis, or one for each block.
ValueId convert(NodeContext& node, ValueId x, ValueId scale, DType integers, ops::Attributes attributes) {
  const size_t rank = node.type(0).rank();
  const int64_t block = node.attributes.integer("block_size", 0);
  const graph::Type scales = node.type(1);
  if (block != 0 && (scales.count() != 1 || scales.rank() == rank)) {
    attributes.set("axis", normalize_axis(node.attributes.integer("axis", 1), rank));
    attributes.set("block_size", block);
    const ValueId zero = node.has(2) ? node[2] : scalar(node, integers, 0);
    const ValueId zeros = node.graph.add("expand", {zero, node.graph.add("shape", {scale})});
    return node.graph.add(node.target, {x, as_float(node, scale), zeros}, attributes);
  }
  size_t after = 0;
  if (scales.count() != 1) {
    if (scales.rank() != 1)
      fail(ErrorKind::value, "without a block_size, expected a vector of scales, got {}", scales.text());
    if (rank != 1) after = rank - 1 - normalize_axis(node.attributes.integer("axis", 1), rank);
  }
  return node.graph.add(
      node.target, {x, spread(node, as_float(node, scale), after), zero_point(node, 2, integers, after)}, attributes);
}

ValueIds quantize_linear(NodeContext& node) {
  const DType integers = named_type(node, "output_dtype").value_or(node.has(2) ? node.type(2).dtype : DType::uint8);
  const DType precision = division_precision(node);
  if (!is_half(precision)) return {convert(node, as_float(node, node[0]), node[1], integers, {})};
  const ValueId x = as_float(node, cast_to(node, node[0], precision));
  return {convert(node, x, cast_to(node, node[1], precision), integers, {{"precision", precision}})};
}

ValueIds dequantize_linear(NodeContext& node) {
  const DType floats = named_type(node, "output_dtype").value_or(node.type(1).dtype);
  if (!is_float(floats)) fail(ErrorKind::type, "expected floats as scale and result, got {}", name(floats));
  return {cast_to(node, convert(node, node[0], node[1], node.type(0).dtype, {}), floats)};
}

ValueIds dynamic_quantize_linear(NodeContext& node) {
  const ValueIds range = node.graph.add(ops::make("quantization_range"), node.inputs);
  return {node.graph.add("quantize", {node[0], range[0], range[1]}), range[0], range[1]};
}

/// The places of a quantised tensor and its zero point among a node's inputs.
struct Operand {
  size_t data;
  size_t zero;
};

ValueId integer_product(NodeContext& node, Operand a, Operand b) {
  return node.graph.add("integer_matmul",
                        {node[a.data], node[b.data], zero_point(node, a.zero, node.type(a.data).dtype, 1),
                         zero_point(node, b.zero, node.type(b.data).dtype, 0)});
}

/// What turns int32 sums into steps of the result, for inputs in the order that QLinearMatMul and QLinearConv share.
/// The weights' scales have `after` axes behind them.
ValueId sum_factors(NodeContext& node, size_t after) {
  const auto scale = [&](size_t index, size_t axes) { return spread(node, as_float(node, node[index]), axes); };
  return node.graph.add("div", {node.graph.add("mul", {scale(1, 1), scale(4, after)}), scale(6, 1)});
}

ValueId requantized(NodeContext& node, ValueId sums, size_t after) {
  const ValueId steps = node.graph.add("mul", {as_float(node, sums), sum_factors(node, after)});
  return node.graph.add("quantize", {steps, scalar(node, DType::float32, 1), spread(node, node[7], 1)});
}

ValueIds matmul_integer(NodeContext& node) { return {integer_product(node, {0, 2}, {1, 3})}; }

/// Whether a QLinearMatMul multiplies stacks of computed matrices, each with one constant scale, as attention does.
bool multiplies_activations(const NodeContext& node) {
  const auto is_number = [&](size_t index) { return node.graph[node[index]].scalar().has_value(); };
  const auto has_bytes = [&](size_t index) {
    return is_integer(node.type(index).dtype) && itemsize(node.type(index).dtype) == 1;
  };
  return node.type(3).rank() > 2 && !node.graph[node[3]].is_constant() && has_bytes(0) && has_bytes(3) &&
         std::ranges::all_of(std::array<size_t, 6>{1, 2, 4, 5, 6, 7}, is_number);
}

ValueIds quantized_matmul(NodeContext& node) {
  if (!multiplies_activations(node)) return {requantized(node, integer_product(node, {0, 2}, {3, 5}), 0)};
  // Spelt as in a QDQ file, it fuses with its softmax.
  const auto converted = [&](std::string_view conversion, ValueId x, size_t scale, DType dtype) {
    return node.graph.add(conversion,
                          {x, spread(node, as_float(node, node[scale]), 0), zero_point(node, scale + 1, dtype, 0)});
  };
  const ValueId product = node.graph.add("matmul", {converted("dequantize", node[0], 1, node.type(0).dtype),
                                                    converted("dequantize", node[3], 4, node.type(3).dtype)});
  return {converted("quantize", product, 6, node.type(7).dtype)};
}

ValueId integer_convolution(NodeContext& node, Operand x, Operand weights) {
  ValueIds inputs = {node[x.data], node[weights.data]};
  for (const Operand operand : {x, weights}) {
    const graph::Type type = node.type(operand.data);
    if ((type.dtype != DType::int8 && type.dtype != DType::uint8) || type.rank() < 3) {
      fail(ErrorKind::type, "expected int8 or uint8 with at least 3 axes as input {}, got {}", operand.data,
           type.text());
    }
    inputs.push_back(zero_point(node, operand.zero, type.dtype, 0));
  }
  return node.graph.add("integer_conv", inputs, node.attributes);
}

ValueIds conv_integer(NodeContext& node) { return {integer_convolution(node, {0, 2}, {1, 3})}; }

/// Throws unless that input has one element, or is a vector with one for each filter.
void expect_for_filters(const NodeContext& node, size_t index, std::string_view what) {
  const graph::Type type = node.type(index);
  const graph::Expr filters = node.type(3).shape[0];
  if (type.count() != 1 && (type.rank() != 1 || provably_different(type.count(), filters)))
    fail(ErrorKind::value, "the numbers of {} and of filters differ: {} and {}", what, type.text(), filters.text());
}

ValueIds quantized_conv(NodeContext& node) {
  ValueId sums = integer_convolution(node, {0, 2}, {3, 5});
  const size_t after = node.type(0).rank() - 2;
  for (const size_t index : {1, 6}) {
    if (node.type(index).count() != 1)
      fail(ErrorKind::value, "expected one scale as input {}, got {}", index, node.type(index).text());
  }
  if (const graph::Type zero = node.type(7);
      (zero.dtype != DType::int8 && zero.dtype != DType::uint8) || zero.count() != 1)
    fail(ErrorKind::type, "expected one int8 or uint8 as the result's zero point, got {}", zero.text());
  expect_for_filters(node, 4, "scales");
  if (node.has(8)) {
    if (node.type(8).dtype != DType::int32)
      fail(ErrorKind::type, "expected an int32 bias, got {}", node.type(8).text());
    expect_for_filters(node, 8, "biases");
    sums = node.graph.add("add", {sums, spread(node, node[8], after)});
  }
  return {requantized(node, sums, after)};
}

constexpr std::string_view convolution_attributes = "auto_pad dilations group kernel_shape pads strides";

}  // namespace

DType division_precision(const NodeContext& node) {
  // Until it had the attribute the standard left this open, and ONNX Runtime divides in float32.
  const bool follows_scale = node.opset >= 23;
  const DType named = named_type(node, "precision").value_or(follows_scale ? node.type(1).dtype : DType::float32);
  return is_half(named) ? named : DType::float32;
}

Translations quantized_nodes() {
  return {
      {"ConvInteger", "integer_conv", convolution_attributes, conv_integer},
      {"DequantizeLinear", "dequantize", "axis block_size output_dtype", dequantize_linear, {}, lacks_type},
      {"DynamicQuantizeLinear", "quantize", "", dynamic_quantize_linear},
      {"MatMulInteger", "integer_matmul", "", matmul_integer},
      {"QLinearConv", "integer_conv", convolution_attributes, quantized_conv},
      {"QLinearMatMul", "integer_matmul", "", quantized_matmul},
      {"QuantizeLinear",
       "quantize",
       "axis block_size output_dtype precision saturate",
       quantize_linear,
       {},
       lacks_type},
  };
}

}  // namespace serrate::onnx
