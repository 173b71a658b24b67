// Products and lookups with weights that are quantised block by block.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/microsoft/microsoft.h"
#include "onnx/narrow/narrow_values.h"
#include "onnx/narrow/packed_weights.h"

namespace serrate::onnx {
namespace {

int64_t size_attribute(const NodeContext& node, std::string_view name, std::optional<int64_t> fallback = {}) {
  const int64_t size = fallback ? node.attributes.integer(name, *fallback) : node.attributes.get<int64_t>(name);
  if (size < 1 || size > symbolic::longest) fail(ErrorKind::value, "cannot have {} as \"{}\"", size, name);
  return size;
}

int code_bits(const NodeContext& node) {
  const int64_t bits = node.attributes.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail(ErrorKind::value, "expected 2, 4 or 8 bits, got {}", bits);
  return static_cast<int>(bits);
}

ValueId float_input(NodeContext& node, size_t index) {
  expect_floats(node, index);
  return cast_to(node, node[index], DType::float32);
}

/// The weights of MatMulNBits, and of a table that is packed in the same way. The codes are input `codes_input`.
PackedWeights unsigned_weights(NodeContext& node, const ops::BlockFormat& format, size_t codes_input) {
  PackedWeights weights;
  weights.format = format;
  weights.inputs[ops::block_codes] = node[codes_input];
  weights.inputs[ops::block_scales] = float_input(node, 2);
  if (!node.has(3)) {
    weights.format.zero = int64_t{1} << (format.bits - 1);
  } else {
    weights.inputs[ops::block_zeros] = node.type(3).dtype == DType::uint8 ? node[3] : float_input(node, 3);
  }
  return weights;
}

/// The list may be padded to whole blocks. Most often it only says that the blocks are in order.
ValueId group_indices(NodeContext& node, const ops::BlockFormat& format) {
  if (node.type(4).dtype != DType::int32) fail(ErrorKind::type, "expected int32 g_idx, got {}", node.type(4).text());
  ValueId groups = node[4];
  if (node.type(4).shape == graph::Lengths{format.blocks() * format.block})
    groups = slice_along(node.graph, groups, 0, integer(node.graph, 0), integer(node.graph, format.length));
  const graph::Value& known = node.graph[groups];
  if (known.data == nullptr || known.count() != format.length) return groups;
  bool is_in_order = true;
  int64_t place = 0;
  for (const int32_t group : std::span(reinterpret_cast<const int32_t*>(known.data), format.length)) {
    if (group < 0 || group >= format.blocks())
      fail(ErrorKind::index, "group index {} is out of range for {} blocks", group, format.blocks());
    is_in_order = is_in_order && group == place / format.block;
    ++place;
  }
  return is_in_order ? graph::omitted : groups;
}

ValueId nbits_product(NodeContext& node) {
  constexpr int64_t int8_level = 4;
  ops::BlockFormat format{.lines = size_attribute(node, "N"),
                          .length = size_attribute(node, "K"),
                          .block = size_attribute(node, "block_size"),
                          .bits = code_bits(node)};
  if (format.block * format.bits % 8 != 0)
    fail(ErrorKind::value, "a block of {} weights of {} bits is no whole number of bytes", format.block, format.bits);
  format.line_bytes = format.blocks() * format.block * format.bits / 8;
  const ValueId x = float_input(node, 0);
  if (node.type(1).count() == 0) {
    // Empty weights stand for zeros.
    const ValueId rows = node.graph.add("shape", {x}, {{"end", -1}});
    const ValueId shape = node.graph.add("concat", {rows, node.graph.integers({format.lines})}, {{"axis", 0}});
    return node.graph.add("expand", {scalar(node, DType::float32, 0), shape});
  }
  PackedWeights weights = unsigned_weights(node, format, 1);
  if (node.has(4)) weights.inputs[ops::block_groups] = group_indices(node, format);
  return weights.read_by(node.graph, "block_linear", x,
                         {{"int8", node.attributes.integer("accuracy_level", 0) == int8_level}});
}

ValueIds matmul_nbits(NodeContext& node) {
  expect_inputs(node, 6);
  ValueId y = nbits_product(node);
  if (node.has(5)) {
    const graph::Lengths columns = {node.graph[y].shape.back()};
    if (node.type(5).shape != columns)
      fail(ErrorKind::value, "expected a bias of {}, got {}", ops::lengths_text(columns), node.type(5).text());
    y = node.graph.add("add", {y, float_input(node, 5)});
  }
  return {cast_to(node, y, node.type(0).dtype)};
}

std::string lacks_layout(const FileNode& node) {
  const int64_t* layout = node.attributes.find<int64_t>("weight_prepacked");
  return layout != nullptr && *layout != 0 ? "weights in the layout of ONNX Runtime's CUDA kernels" : "";
}

/// bitsandbytes' FP4 is a sign and twelfths. Its NF4 are quantiles of the normal distribution.
std::vector<double> bnb4_levels(int64_t type) {
  if (type == 1) {
    return {-1,           -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363, 0,
            0.0795802996, 0.1609302014,  0.2461123019,  0.3379152417,  0.4407098293,  0.5626170039,  0.7229568362,  1};
  }
  if (type != 0) fail(ErrorKind::value, "expected the quant_type 0 (FP4) or 1 (NF4), got {}", type);
  std::vector<double> levels;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) levels.push_back(sign * twelfths / 12);
  }
  return levels;
}

ValueIds matmul_bnb4(NodeContext& node) {
  expect_inputs(node, 3);
  PackedWeights weights;
  ops::BlockFormat& format = weights.format = {.lines = size_attribute(node, "N"),
                                               .length = size_attribute(node, "K"),
                                               .block = size_attribute(node, "block_size"),
                                               .is_high_first = true};
  if (format.length % format.block == 0 && format.length % 2 == 0) format.line_bytes = format.length / 2;
  weights.inputs[ops::block_codes] = node[1];
  weights.inputs[ops::block_scales] = float_input(node, 2);
  weights.inputs[ops::block_levels] =
      node.graph.constant(floats(bnb4_levels(node.attributes.get<int64_t>("quant_type"))));
  const ValueId y = weights.read_by(node.graph, "block_linear", float_input(node, 0),
                                    {{"lines_as_rows", !node.attributes.flag("transB", true)}});
  return {cast_to(node, y, node.type(0).dtype)};
}

/// What a GatherBlockQuantized node says of its table.
struct QuantizedTable {
  explicit QuantizedTable(NodeContext& node);

  const NarrowType* type;
  /// Of a code in a table of bytes.
  int bits = 8;
  /// Unpacked.
  Dims shape;
  int gathered;
  /// Float32, with one for each block.
  QuantizedMatrix parts{};
};

QuantizedTable::QuantizedTable(NodeContext& node)
    : type(narrow_input(node.proto, 0, node.scope).type),
      shape(ops::to_numbers(node.type(0).shape).value_or(Dims())),
      gathered(normalize_axis(node.attributes.integer("gather_axis", 0), node.type(0).rank())) {
  if (shape.empty() || (type == nullptr && node.type(0).dtype != DType::uint8))
    fail(ErrorKind::type, "expected a table of uint8 or a narrow type with fixed lengths, got {}", node.type(0).text());
  if (type == nullptr) bits = code_bits(node);
  shape.back() *= 8 / bits;
  const int axis = normalize_axis(node.attributes.integer("quantize_axis", 1), shape.size());
  const bool is_one_block = node.attributes.integer("block_size", 128) == 0;
  parts = {float_input(node, 2), 3, axis,
           is_one_block ? std::max<int64_t>(shape[axis], 1) : size_attribute(node, "block_size", 128)};
  Dims blocks = shape;
  blocks[axis] = (shape[axis] + parts.block - 1) / parts.block;
  if (type != nullptr && !type->is_integer())
    parts.scales = node.graph.add("expand", {parts.scales, node.graph.integers(blocks)});
  if (ops::to_numbers(node.graph[parts.scales].shape) != blocks)
    fail(ErrorKind::value, "expected scales of shape {}, got {}", shape_text(blocks), node.type(2).text());
}

std::optional<PackedWeights> packed_table(NodeContext& node, const QuantizedTable& table) {
  if (table.type != nullptr) return packed_weights(node, table.parts);
  if (table.shape.size() != 2 || table.parts.axis != 1 || element_count(table.shape) == 0) return std::nullopt;
  return unsigned_weights(node,
                          {.lines = table.shape[0],
                           .length = table.shape[1],
                           .block = table.parts.block,
                           .bits = table.bits,
                           .line_bytes = table.shape[1] * table.bits / 8},
                          0);
}

/// For a table that is no matrix, by the standard's nodes.
ValueId dequantized_table(NodeContext& node, const QuantizedTable& table) {
  const auto dequantized = [&](ValueId codes, ValueId zeros) {
    return standard(node, "DequantizeLinear", {codes, table.parts.scales, zeros},
                    {{"axis", table.parts.axis}, {"block_size", table.parts.block}})[0];
  };
  if (table.type != nullptr && table.type->is_integer()) return dequantized(node[0], optional_input(node, 3));
  if (table.type != nullptr) {
    const ValueId ones = node.graph.add("expand", {scalar(node, DType::int8, 1), node.graph.integers(table.shape)});
    return node.graph.add("mul", {node[0], dequantized(ones, graph::omitted)});
  }
  const auto unpacked = [&](ValueId bytes, int64_t count) {
    return node.graph.add("unpack", {bytes, integer(node.graph, count)}, {{"bits", table.bits}});
  };
  const ValueId zeros = node.has(3) ? unpacked(node[3], node.graph[table.parts.scales].shape.back().constant())
                                    : scalar(node, DType::uint8, 1 << (table.bits - 1));
  return dequantized(unpacked(node[0], table.shape.back()), zeros);
}

/// As `gather`, but an index that is out of range gives zeros.
ValueId gather_or_zeros(NodeContext& node, ValueId x, int axis, int64_t length) {
  graph::Builder& graph = node.graph;
  const ValueId indices = cast_to(node, node[1], DType::int64);
  const ValueId held =
      graph.add("min", {graph.add("max", {indices, integer(graph, -length)}), integer(graph, length - 1)});
  const ValueId is_inside = graph.add("equal", {held, indices});
  const size_t first = graph[indices].rank();
  const Dims later_axes = axes_from(static_cast<int64_t>(first), first + graph[x].rank() - axis - 1);
  return graph.add("where", {later_axes.empty() ? is_inside : unsqueezed(node, is_inside, later_axes),
                             graph.add("gather", {x, held}, {{"axis", axis}}), scalar(node, DType::float32, 0)});
}

ValueIds gather_block_quantized(NodeContext& node) {
  expect_inputs(node, 4);
  if (!is_integer(node.type(1).dtype)) fail(ErrorKind::type, "expected integer indices, got {}", node.type(1).text());
  const QuantizedTable table(node);
  const std::optional<PackedWeights> weights = packed_table(node, table);
  ValueId y = graph::omitted;
  if (weights && table.parts.axis == 1) {
    y = weights->read_by(node.graph, "block_gather", node[1], {{"axis", table.gathered == 1}, {"fills_zeros", true}});
  } else {
    const ValueId whole =
        weights ? transposed_matrix(node.graph, weights->dequantized(node.graph)) : dequantized_table(node, table);
    y = gather_or_zeros(node, whole, table.gathered, table.shape[table.gathered]);
  }
  return {cast_to(node, y, node.type(2).dtype)};
}

}  // namespace

Translations block_nodes() {
  return {
      {"com.microsoft::GatherBlockQuantized", "block_gather", "bits block_size gather_axis quantize_axis",
       gather_block_quantized},
      {"com.microsoft::MatMulBnb4", "block_linear", "K N block_size quant_type training_mode transB", matmul_bnb4},
      {"com.microsoft::MatMulNBits",
       "block_linear",
       "K N accuracy_level bits block_size weight_prepacked",
       matmul_nbits,
       {},
       lacks_layout},
  };
}

}  // namespace serrate::onnx
