#pragma once

// The precision "bfloat16". A node that multiplies in it has the attribute `precision`, and takes its data in 32 or in
// 16 bits. It rounds the data anyway, so where only such nodes read a value, the node that makes the value rounds it:
//
//     a = packed_conv(x, w)                  f32     its few input channels may be coordinates, or CT numbers
//     b = fused_norm(a)                      bf16    a norm reads float32
//     c = packed_conv(b, w) {precision=bf16} bf16
//     d = packed_conv(c, w) {precision=bf16} f32     it is an output
//
// No node is added, and whatever else a graph computes with, such as a grid or a mask, never has 16 bits. The GPU does
// the opposite, and lets 16 bits flow on from each product, since all its kernels take them.

#include <optional>
#include <string_view>

#include "backends/weights.h"
#include "passes/pattern.h"

namespace serrate::backends::cpu {

/// Marks the convolutions that must not multiply in bfloat16, while the graph still shows what becomes of their
/// results.
void mark_delicate_convolutions(graph::Graph& graph);
/// Chooses the linear layers that multiply in bfloat16, and rounds their weights. It comes before `prepare_weights`.
void prepare_bfloat16_weights(graph::Graph& graph, WeightCache& weights);
/// Adds the `packed_conv` for the matched convolution, if that suits bfloat16. `x` has its channels last.
std::optional<graph::ValueId> add_bfloat16_convolution(const passes::Match& match, graph::ValueId x,
                                                       WeightCache& weights);
/// Has `attention` nodes multiply in bfloat16, where that is not slower. No value changes its type.
void use_bfloat16_attention(graph::Graph& graph);
/// Gives the linear layers and attention their operators, and values their 16 bits. No rule may follow it.
void lower_bfloat16_layers(graph::Graph& graph);
/// The last of those steps.
void narrow_values(graph::Graph& graph);

inline bool multiplies_in_bfloat16(const graph::Node& node) {
  // The attribute means something else to a node that quantises.
  const std::string_view name = node.op->name();
  if (name != "linear" && name != "packed_conv" && name != "attention") return false;
  const DType* precision = node.op->attributes().find<DType>("precision");
  return precision != nullptr && *precision == DType::bfloat16;
}

}  // namespace serrate::backends::cpu
