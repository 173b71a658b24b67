#pragma once

// Raising a file's opset, so that its nodes keep their meaning.

#include "conversion/fragment.h"

namespace serrate::onnx {

/// The oldest opset that has all that a conversion may have put into this graph.
int64_t needed_opset(const FileGraph& graph);

/// What the importer knew of a node's inputs.
struct Operands {
  ops::Type first;
  /// If it is a constant vector.
  std::optional<ops::Constant> second;
};

/// Makes a node that is valid in opset `from` valid in `to`, and may add nodes that go before it. Returns false if the
/// later opset has no way to say the same.
bool upgrade(FileNode& node, const Operands& operands, int64_t from, int64_t to, Fragment& before);

/// The part of that which shows in a node's form, whatever its opset: settings that have moved to the inputs.
void move_settings_to_inputs(FileNode& node, int64_t opset, Fragment& before);

}  // namespace serrate::onnx
