// The standard's nodes that make or read numbers of narrow types, and those that pack bits.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/microsoft/microsoft.h"
#include "onnx/narrow/narrow_values.h"
#include "onnx/narrow/packed_weights.h"
#include "onnx/nodes/quantized_nodes.h"
#include "onnx/reading/narrow_tensor.h"

namespace serrate::onnx {
namespace {

const NarrowType* input_type(const NodeContext& node, size_t index) {
  return narrow_input(node.proto, index, node.scope).type;
}

/// As if the narrow values were of their wider types.
ValueId as_wider(NodeContext& node) { return find_translation(node.proto)->build(node)[0]; }

ValueId numbers_of(NodeContext& node, ValueId codes, const NarrowType& type) {
  return node.graph.add("gather", {node.graph.constant(levels_of(type)), codes});
}

ValueId codes_in(NodeContext& node, ValueId x, const NarrowType& type, ops::Attributes attributes) {
  const DType dtype = node.graph[x].dtype;
  if (type.is_integer() && !is_float(dtype)) {
    return node.graph.add("bit_and",
                          {cast_to(node, x, DType::uint8), scalar(node, DType::uint8, (1 << type.bits) - 1)});
  }
  attributes.set("number", type.number);
  const bool fits_float32 = dtype == DType::float32 || itemsize(dtype) < 4;
  return node.graph.add("narrow_codes", {cast_to(node, x, fits_float32 ? DType::float32 : DType::float64)}, attributes);
}

/// With the node's own settings.
ValueId rounded_to(NodeContext& node, ValueId x, const NarrowType& type) {
  ops::Attributes attributes = {{"saturate", node.attributes.flag("saturate", true)}};
  if (node.attributes.has("round_mode")) attributes.set("round_mode", node.attributes.get<std::string>("round_mode"));
  return numbers_of(node, codes_in(node, x, type, attributes), type);
}

ValueId narrow_bit_cast(NodeContext& node, const NarrowType* from, const NarrowType* to) {
  const DType dtype = type_attribute(node, "to", DType::float64);
  const int64_t from_bits = from != nullptr ? from->bits : 8 * itemsize(node.type(0).dtype);
  const int64_t to_bits = to != nullptr ? to->bits : 8 * itemsize(dtype);
  if (from_bits != to_bits) fail(ErrorKind::type, "cannot read {} bits as {}", from_bits, to_bits);
  const ValueId codes = from != nullptr ? codes_in(node, node[0], *from, {{"saturate", 0}, {"keeps_bits", 1}})
                                        : node.graph.add("bit_cast", {node[0]}, {{"to", DType::uint8}});
  return to != nullptr ? numbers_of(node, codes, *to) : node.graph.add("bit_cast", {codes}, {{"to", dtype}});
}

/// Scales or zero points as float32 that broadcasts to input 0. Dequantising ones spreads them, and checks their shape.
ValueId for_each_element(NodeContext& node, ValueId numbers) {
  numbers = cast_to(node, numbers, DType::float32);
  if (node.graph[numbers].count() == 1) return as_scalar(node, numbers);
  const ValueId ones = node.graph.add("expand", {scalar(node, DType::int8, 1), node.graph.add("shape", {node[0]})});
  return standard(
      node, "DequantizeLinear", {ones, numbers},
      {{"axis", node.attributes.integer("axis", 1)}, {"block_size", node.attributes.integer("block_size", 0)}})[0];
}

DType named_or(const NodeContext& node, std::string_view attribute, DType fallback) {
  return node.attributes.integer(attribute, 0) == 0 ? fallback : type_attribute(node, attribute, fallback);
}

ValueId quantize_narrow(NodeContext& node, const NarrowType& type) {
  expect_inputs(node, 3);
  if (node.has(2) && input_type(node, 2) != &type)
    fail(ErrorKind::type, "expected a zero point of {}, got another type", type.name);
  if (type.is_integer()) {
    const int lowest = type.kind == NarrowType::Kind::signed_integer ? -(1 << (type.bits - 1)) : 0;
    const ValueId raised = node.graph.add("max", {as_wider(node), scalar(node, type.wider(), lowest)});
    return node.graph.add("min", {raised, scalar(node, type.wider(), lowest + (1 << type.bits) - 1)});
  }
  const DType precision = division_precision(node);
  const ValueId scales = cast_to(node, for_each_element(node, node[1]), precision);
  ValueId y = cast_to(node, node.graph.add("div", {cast_to(node, node[0], precision), scales}), DType::float32);
  if (node.has(2)) y = node.graph.add("add", {y, for_each_element(node, node[2])});
  return rounded_to(node, y, type);
}

/// A constant matrix with a scale for each block, row or column, or with one for all.
std::optional<ValueId> dequantize_matrix(NodeContext& node) {
  const graph::Type scales = node.type(1);
  const std::optional<Dims> shape = ops::to_numbers(node.type(0).shape);
  if (!shape || shape->size() != 2 || element_count(*shape) <= ops::most_contents) return std::nullopt;
  QuantizedMatrix matrix{cast_to(node, node[1], DType::float32), 2, 1, node.attributes.integer("block_size", 0)};
  if (matrix.block != 0 && scales.rank() == 2) {
    matrix.axis = normalize_axis(node.attributes.integer("axis", 1), 2);
  } else {
    const Narrow narrow = narrow_input(node.proto, 0, node.scope);
    if (scales.count() != 1) {
      matrix.axis = 1 - normalize_axis(node.attributes.integer("axis", 1), 2);
      if (matrix.block != 0 || scales.shape != graph::Lengths{(*shape)[1 - matrix.axis]}) return std::nullopt;
    } else if (narrow.stored != nullptr) {
      matrix.axis = NarrowTensor::of(*narrow.stored)->has_columns_as_lines == narrow.is_transposed ? 1 : 0;
    }
    matrix.block = (*shape)[matrix.axis];
    const ValueId lines = node.graph.integers({(*shape)[1 - matrix.axis]});
    matrix.scales = unsqueezed(node, node.graph.add("expand", {flattened(node, matrix.scales), lines}), {matrix.axis});
  }
  const std::optional<PackedWeights> weights = packed_weights(node, matrix);
  if (!weights) return std::nullopt;
  const ValueId lines = weights->dequantized(node.graph);
  return matrix.axis == 1 ? lines : transposed_matrix(node.graph, lines);
}

std::optional<ValueId> dequantize_narrow(NodeContext& node) {
  const NarrowType* type = input_type(node, 0);
  // Bytes without blocks are the integer kernels' business.
  if (type == nullptr && node.attributes.integer("block_size", 0) == 0) return std::nullopt;
  expect_inputs(node, 3);
  expect_floats(node, 1);
  const DType result = named_or(node, "output_dtype", node.type(1).dtype);
  if (!is_float(result)) fail(ErrorKind::type, "expected floats as the result, got {}", name(result));
  if (const std::optional<ValueId> weights = dequantize_matrix(node)) return cast_to(node, *weights, result);
  if (type == nullptr || type->is_integer()) return std::nullopt;
  const ValueId x = node.has(2) ? node.graph.add("sub", {node[0], for_each_element(node, node[2])}) : node[0];
  return cast_to(node, node.graph.add("mul", {x, for_each_element(node, node[1])}), result);
}

std::optional<ValueId> narrow_result(NodeContext& node) {
  const std::string& type = node.proto.type;
  const NarrowType* result = narrow_output(node.proto, 0, node.scope).type;
  if (type == "DequantizeLinear") return dequantize_narrow(node);
  if (type == "BitCast" && (result != nullptr || input_type(node, 0) != nullptr))
    return narrow_bit_cast(node, input_type(node, 0), result);
  if (type == "QLinearMatMul" && input_type(node, 0) != nullptr)
    fail(ErrorKind::type, "products of {} are not supported", input_type(node, 0)->name);
  if (result == nullptr) return std::nullopt;
  if (type == "Cast" || type == "CastLike") return rounded_to(node, node[0], *result);
  if (type == "QuantizeLinear") return quantize_narrow(node, *result);
  if (type != "Constant" && type != "ConstantOfShape") return std::nullopt;
  const ValueId value = add_file_constant(node.graph, node.attributes.get<Constant>("value"));
  return type == "Constant" ? value : node.graph.add("expand", {as_scalar(node, value), node[0]});
}

ValueIds pack_codes(NodeContext& node) {
  node.attributes.set("to", type_attribute(node, "output_type", DType::uint8));
  node.attributes.erase("output_type");
  return direct(node);
}

ValueIds dequantize_packed(NodeContext& node) {
  const DType result = type_attribute(node, "output_dtype", DType::float32);
  if (!is_float(result)) fail(ErrorKind::type, "expected floats as the result, got {}", name(result));
  node.attributes.erase("output_dtype");
  return {cast_to(node, direct(node)[0], result)};
}

}  // namespace

std::optional<ValueIds> translate_narrow(NodeContext& node) {
  const bool is_standard = node.proto.domain.empty() || is_own_conversion(node.proto);
  const std::optional<ValueId> result = is_standard ? narrow_result(node) : std::nullopt;
  return result ? std::optional(ValueIds{*result}) : std::nullopt;
}

Translations packing_nodes() {
  return {
      {"DequantizePacked", "gguf_dequantize", "format output_dtype shape", dequantize_packed},
      {"Pack", "pack", "axis bits group_size output_type radix", pack_codes},
      {"Unpack", "unpack", "axis bits group_size radix", direct, {1}},
  };
}

}  // namespace serrate::onnx
