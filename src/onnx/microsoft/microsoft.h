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

}  // namespace serrate::onnx
