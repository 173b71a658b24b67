#include "onnx/narrow/packed_weights.h"

#include "graph/budget.h"
#include "onnx/composing.h"
#include "onnx/narrow/narrow_values.h"
#include "onnx/reading/narrow_tensor.h"

namespace serrate::onnx {
namespace {

/// The codes of a constant input: a matrix by rows, and any other tensor as one row.
struct InputCodes {
  Constant owner;
  CodeMatrix rows;
  const NarrowType* type;
};

std::optional<InputCodes> codes_of(const NodeContext& node, size_t index) {
  const Narrow narrow = narrow_input(node.proto, index, node.scope);
  if (narrow.stored != nullptr) {
    const CodeMatrix rows = NarrowTensor::of(*narrow.stored)->rows();
    return InputCodes{*narrow.stored, narrow.is_transposed ? rows.transposed() : rows, narrow.type};
  }
  const graph::Value& value = node.graph[node[index]];
  if (value.data == nullptr || (value.dtype != DType::int8 && value.dtype != DType::uint8)) return std::nullopt;
  const Constant owner = value.constant();
  const int64_t lines = value.rank() == 2 ? owner.shape[0] : 1;
  const int64_t length = value.rank() == 2 ? owner.shape[1] : element_count(owner.shape);
  const int bits = narrow.type != nullptr ? narrow.type->bits : 8;
  return InputCodes{owner, {value.data, bits, lines, length, 8 * length, 8}, narrow.type};
}

/// A uint8 constant in which each line starts on a byte.
Constant in_lines(const Constant& owner, const CodeMatrix& codes) {
  const Dims shape = {codes.lines, packed_bytes(codes.length, codes.bits)};
  if (codes.step == codes.bits && codes.line_step == 8 * shape[1]) return {DType::uint8, shape, owner.data};
  Constant copy = Constant::empty(DType::uint8, shape);
  copy_codes(copy.data.get(), shape[1], codes.bits, codes);
  return copy;
}

/// The zero points as lines of codes, or else of floats. Nothing if they do not fit the scales.
std::optional<ValueId> zero_points(NodeContext& node, const QuantizedMatrix& matrix, const ops::BlockFormat& format) {
  const graph::Type zeros = node.type(matrix.zeros_input);
  const graph::Type scales = node.graph[matrix.scales];
  const bool is_single = zeros.count() == 1;
  const bool is_vector = zeros.rank() == 1 && format.blocks() == 1 && zeros.count() == format.lines;
  if (zeros.dtype != node.type(0).dtype || !(is_single || is_vector || zeros.shape == scales.shape))
    return std::nullopt;
  const std::optional<InputCodes> codes = codes_of(node, matrix.zeros_input);
  if (!codes || codes->rows.bits != format.bits) {
    const ValueId floats = cast_to(node, node[matrix.zeros_input], DType::float32);
    if (is_single) return node.graph.add("expand", {floats, node.graph.integers({format.lines, format.blocks()})});
    return is_vector || matrix.axis == 1 ? floats : transposed_matrix(node.graph, floats);
  }
  CodeMatrix lines = is_vector || matrix.axis == 0 ? codes->rows.transposed() : codes->rows;
  if (is_single) lines = {lines.data, lines.bits, format.lines, format.blocks(), 0, 0};
  return node.graph.constant(in_lines(codes->owner, lines));
}

}  // namespace

PackedWeights::PackedWeights(graph::Builder& graph, const Constant& owner, const CodeMatrix& codes,
                             const NarrowType* type)
    : format{.lines = codes.lines,
             .length = codes.length,
             .block = codes.length,
             .bits = codes.bits,
             .line_bytes = packed_bytes(codes.length, codes.bits),
             .is_signed = (type != nullptr ? type->wider() : owner.dtype) == DType::int8} {
  inputs[ops::block_codes] = graph.constant(in_lines(owner, codes));
  if (type != nullptr && !type->is_integer()) inputs[ops::block_levels] = graph.constant(levels_of(*type));
}

ValueId PackedWeights::read_by(graph::Builder& graph, std::string_view name, ValueId first,
                               std::initializer_list<std::pair<std::string_view, bool>> flags) const {
  ValueIds all = inputs;
  all.insert(all.begin(), first);
  ops::Attributes attributes = format.attributes();
  for (const auto& [flag, is_set] : flags) {
    if (is_set) attributes.set(flag, 1);
  }
  return graph.add(name, all, attributes);
}

std::optional<PackedWeights> packed_weights(NodeContext& node, const QuantizedMatrix& matrix) {
  const std::optional<InputCodes> codes = node.type(0).rank() == 2 ? codes_of(node, 0) : std::nullopt;
  if (!codes || node.type(0).count() == 0 || matrix.block < 1 || matrix.block > symbolic::longest) return std::nullopt;
  const CodeMatrix lines = matrix.axis == 1 ? codes->rows : codes->rows.transposed();
  graph::Lengths shape = {lines.lines, (lines.length + matrix.block - 1) / matrix.block};
  if (matrix.axis == 0) std::swap(shape[0], shape[1]);
  if (node.graph[matrix.scales].shape != shape) return std::nullopt;
  if (!graph::try_spending_bytes(static_cast<double>(codes->owner.bytes()))) return std::nullopt;

  PackedWeights weights(node.graph, codes->owner, lines, codes->type);
  weights.format.block = matrix.block;
  weights.inputs[ops::block_scales] = matrix.axis == 1 ? matrix.scales : transposed_matrix(node.graph, matrix.scales);
  if (!node.has(matrix.zeros_input)) return weights;
  const std::optional<ValueId> zeros = zero_points(node, matrix, weights.format);
  if (!zeros) return std::nullopt;
  weights.inputs[ops::block_zeros] = *zeros;
  return weights;
}

}  // namespace serrate::onnx
