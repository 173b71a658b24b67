#pragma once

// The precision "int8". At load, each `linear` node is marked with the precision that it gets, and its weights are
// rounded. It stays a `linear` node while the fusions run, and only then gets an operator that reads bytes.

#include <string>

#include "backends/weights.h"

namespace serrate::backends::cpu {

/// In place of `prepare_weights`, which it calls for the layers that stay in float32.
void prepare_int8_weights(graph::Graph& graph, WeightCache& weights);
/// Lets each `block_linear` node round its data, if the kernel can use that.
void allow_int8_blocks(graph::Graph& graph);
bool suits_int8_blocks(const graph::Graph& graph, const graph::Node& node);
/// Gives the marked layers their operators, and quantises what they read where it is made.
void lower_int8_layers(graph::Graph& graph);

/// The mark of a layer that stays in float32. Like that of the others, it is the attribute "precision".
struct KeptInFloat final : ops::Opaque {
  KeptInFloat(std::string node_label, std::string why) : label(std::move(node_label)), reason(std::move(why)) {}
  std::string text() const override { return "f32"; }

  /// Of the product in the file. A fused node has the label of the last that it took in.
  std::string label;
  std::string reason;
};

/// Its input 1 is then the handle of a `kernels::Int8Matrix`.
inline bool is_int8_layer(const graph::Node& node) {
  const DType* precision = node.op->attributes().find<DType>("precision");
  return precision != nullptr && *precision == DType::int8 && node.op->name() == "linear";
}

}  // namespace serrate::backends::cpu
