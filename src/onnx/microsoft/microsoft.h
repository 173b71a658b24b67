#pragma once

// What the translations of ONNX Runtime's own operators share.

#include "onnx/composing.h"

namespace serrate::onnx {

/// Translates a node of the standard's, as opset 23 defines it, as a part of this one.
ValueIds standard(NodeContext& node, std::string_view type, ValueIds inputs, ops::Attributes attributes = {},
                  size_t output_count = 1);
/// That input, or `graph::omitted`.
inline ValueId optional_input(const NodeContext& node, size_t index) {
  return node.has(index) ? node[index] : graph::omitted;
}
/// Adds that input to `x`, unless it is omitted.
ValueId plus_input(NodeContext& node, ValueId x, size_t index);
/// Whether the file names that output of the node.
bool gives_output(const NodeContext& node, size_t index);
/// Whether it is ONNX Runtime's QuantizeLinear or DequantizeLinear, which mean what the standard's do.
bool is_own_conversion(const FileNode& node);
/// For a `Translation::lacks`: names that input if the node has it.
std::string lacking_input(const FileNode& node, size_t index, std::string_view name);
/// Has each run fail with the message unless the one bool is true.
void require(NodeContext& node, ValueId condition, const std::string& message);

ValueId in_float32(NodeContext& node, ValueId x);
/// Throws unless that input is float32 or half floats.
ValueId float32_input(NodeContext& node, size_t index);
ValueId permuted(NodeContext& node, ValueId x, const Dims& order);

/// Bytes that stand for floats. The zero point may be omitted.
struct QuantizedOperand {
  ValueId data;
  ValueId scale;
  ValueId zero;
};
/// In uint8, by the range of its own elements.
QuantizedOperand quantized_now(NodeContext& node, ValueId x);
/// A matrix product in float32, in the form that the dynamic quantiser writes and our rules fuse.
ValueId product_of_quantized(NodeContext& node, const QuantizedOperand& a, const QuantizedOperand& b);

}  // namespace serrate::onnx
