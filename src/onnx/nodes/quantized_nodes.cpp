// Quantisation, and products and convolutions of quantised tensors.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/translation.h"

namespace serrate::onnx {
namespace {

/// The type that an attribute names, where 0 names none.
std::optional<DType> named_type(const Site& site, std::string_view attribute) {
  const int64_t code = site.attributes.integer(attribute, 0);
  return code == 0 ? std::nullopt : dtype_of_code(code);
}

std::string lacks_type(const FileNode& node) {
  for (const char* attribute : {"output_dtype", "precision"}) {
    const int64_t* code = node.attributes.find<int64_t>(attribute);
    if (code != nullptr && *code != 0 && !dtype_of_code(*code)) return "element type " + name_of_code(*code);
  }
  return "";
}

ValueId as_float(Site& site, ValueId x) { return cast_to(site, x, DType::float32); }

/// A scale or zero point in a shape that broadcasts: one element as a scalar, and a vector with `after` axes behind it.
ValueId spread(Site& site, ValueId x, size_t after) {
  if (site.graph[x].count() == 1) return site.graph.add("reshape", {x, site.graph.integers({})});
  if (site.graph[x].rank() != 1) return x;
  return site.graph.add("unsqueeze", {x, site.graph.integers(axes_from(1, after + 1))});
}

/// The same for a zero point that may be omitted.
ValueId zero_point(Site& site, size_t index, DType dtype, size_t after) {
  if (!site.has(index)) return scalar(site, dtype, 0);
  if (site.type(index).dtype != dtype) {
    fail(ErrorKind::type, "expected a zero point of {} as input {}, got {}", name(dtype), index,
         site.type(index).text());
  }
  return spread(site, site[index], after);
}

/// Adds the target for one scale, one for each index of an axis, or one for each block.
ValueId convert(Site& site, ValueId x, ValueId scale, DType integers, ops::Attributes attributes) {
  const size_t rank = site.type(0).rank();
  const int64_t block = site.attributes.integer("block_size", 0);
  const graph::Type scales = site.type(1);
  if (block != 0 && (scales.count() != 1 || scales.rank() == rank)) {
    attributes.set("axis", normalize_axis(site.attributes.integer("axis", 1), rank));
    attributes.set("block_size", block);
    const ValueId zero = site.has(2) ? site[2] : scalar(site, integers, 0);
    const ValueId zeros = site.graph.add("expand", {zero, site.graph.add("shape", {scale})});
    return site.graph.add(site.target, {x, as_float(site, scale), zeros}, attributes);
  }
  size_t after = 0;
  if (scales.count() != 1) {
    if (scales.rank() != 1)
      fail(ErrorKind::value, "without a block_size, expected a vector of scales, got {}", scales.text());
    if (rank != 1) after = rank - 1 - normalize_axis(site.attributes.integer("axis", 1), rank);
  }
  return site.graph.add(
      site.target, {x, spread(site, as_float(site, scale), after), zero_point(site, 2, integers, after)}, attributes);
}

ValueIds quantize_linear(Site& site) {
  const DType integers = named_type(site, "output_dtype").value_or(site.has(2) ? site.type(2).dtype : DType::uint8);
  const DType precision = named_type(site, "precision").value_or(site.type(1).dtype);
  if (!is_half(precision)) return {convert(site, as_float(site, site[0]), site[1], integers, {})};
  const ValueId x = as_float(site, cast_to(site, site[0], precision));
  return {convert(site, x, cast_to(site, site[1], precision), integers, {{"precision", precision}})};
}

ValueIds dequantize_linear(Site& site) {
  const DType floats = named_type(site, "output_dtype").value_or(site.type(1).dtype);
  if (!is_float(floats)) fail(ErrorKind::type, "expected floats as scale and result, got {}", name(floats));
  return {cast_to(site, convert(site, site[0], site[1], site.type(0).dtype, {}), floats)};
}

ValueIds dynamic_quantize_linear(Site& site) {
  const ValueIds range = site.graph.add(ops::make("quantization_range"), site.inputs);
  return {site.graph.add("quantize", {site[0], range[0], range[1]}), range[0], range[1]};
}

/// The places of a quantised tensor and its zero point among a node's inputs.
struct Operand {
  size_t data;
  size_t zero;
};

ValueId integer_product(Site& site, Operand a, Operand b) {
  return site.graph.add("integer_matmul",
                        {site[a.data], site[b.data], zero_point(site, a.zero, site.type(a.data).dtype, 1),
                         zero_point(site, b.zero, site.type(b.data).dtype, 0)});
}

/// What turns int32 sums into steps of the result, for inputs in the order that QLinearMatMul and QLinearConv share.
ValueId sum_factors(Site& site) {
  const auto scale = [&](size_t index, size_t after) { return spread(site, as_float(site, site[index]), after); };
  return site.graph.add("div", {site.graph.add("mul", {scale(1, 1), scale(4, 0)}), scale(6, 1)});
}

ValueIds matmul_integer(Site& site) { return {integer_product(site, {0, 2}, {1, 3})}; }

ValueIds quantized_matmul(Site& site) {
  const ValueId real =
      site.graph.add("mul", {as_float(site, integer_product(site, {0, 2}, {3, 5})), sum_factors(site)});
  return {site.graph.add("quantize", {real, scalar(site, DType::float32, 1), spread(site, site[7], 1)})};
}

/// `further` are the inputs that follow the zero points.
ValueId integer_convolution(Site& site, Operand x, Operand weights, const ValueIds& further = {}) {
  ValueIds inputs = {site[x.data], site[weights.data]};
  for (const Operand operand : {x, weights}) {
    const graph::Type type = site.type(operand.data);
    if ((type.dtype != DType::int8 && type.dtype != DType::uint8) || type.rank() < 3) {
      fail(ErrorKind::type, "expected int8 or uint8 with at least 3 axes as input {}, got {}", operand.data,
           type.text());
    }
    inputs.push_back(zero_point(site, operand.zero, type.dtype, 0));
  }
  for (const ValueId input : further) inputs.push_back(input);
  return site.graph.add("integer_conv", inputs, site.attributes);
}

ValueIds conv_integer(Site& site) { return {integer_convolution(site, {0, 2}, {1, 3})}; }

ValueIds quantized_conv(Site& site) {
  const ValueId bias = site.has(8) ? site[8] : graph::omitted;
  return {integer_convolution(site, {0, 2}, {3, 5}, {bias, sum_factors(site), spread(site, site[7], 0)})};
}

constexpr std::string_view convolution_attributes = "auto_pad dilations group kernel_shape pads strides";

}  // namespace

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
