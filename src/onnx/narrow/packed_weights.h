#pragma once

// The quantised matrices of a file, as the operators of ops/block_weights.h take them.

#include <optional>

#include "base/narrow_types.h"
#include "onnx/translation.h"
#include "ops/block_weights.h"

namespace serrate::onnx {

inline ValueId transposed_matrix(graph::Builder& graph, ValueId x) {
  return graph.add("transpose", {x}, {{"perm", Dims{1, 0}}});
}

struct PackedWeights {
  PackedWeights() = default;
  /// Each line is one block, with no scale. The `codes` lie in `owner`, and are copied only if their lines do not lie
  /// as those operators want them. Without a `type` they are the owner's integers.
  PackedWeights(graph::Builder& graph, const Constant& owner, const CodeMatrix& codes, const NarrowType* type);

  /// Float32 of (lines, length).
  ValueId dequantized(graph::Builder& graph) const {
    return graph.add("block_dequantize", inputs, format.attributes());
  }
  /// Adds an operator that takes `first` and then the weights.
  ValueId read_by(graph::Builder& graph, std::string_view name, ValueId first,
                  std::initializer_list<std::pair<std::string_view, bool>> flags) const;

  ValueIds inputs = ValueIds(ops::block_inputs, graph::omitted);
  ops::BlockFormat format;
};

/// Where a node has the parts of a quantised matrix.
struct QuantizedMatrix {
  /// Float32 with two axes: one along the blocks, and one entry for each line on the other.
  ValueId scales;
  /// The input that has the zero points, if it is not omitted: as many as there are scales, or one.
  size_t zeros_input;
  /// The axis along which the lines run.
  int axis;
  int64_t block;
};

/// Nothing unless input 0 is a constant matrix of a narrow type or of bytes, and the other parts fit it.
std::optional<PackedWeights> packed_weights(NodeContext& node, const QuantizedMatrix& matrix);

}  // namespace serrate::onnx
