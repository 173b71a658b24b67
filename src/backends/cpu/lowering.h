#pragma once

// The steps by which the CPU lowers a graph. cpu_backend.cpp has their order.

#include <optional>

#include "backends/weights.h"
#include "passes/pattern.h"

namespace serrate::backends::cpu {

/// Prepares the constant weights of products, recurrent layers and integer convolutions, and lets the originals go.
void prepare_weights(graph::Graph& graph, WeightCache& weights, DType precision);
/// Gives each node whose weights were prepared so an operator that reads them.
void use_prepared_weights(graph::Graph& graph, DType precision);

/// Whether the node is a float32 convolution that our own kernels take: its weights and its bias are constant, and its
/// shape suits them.
bool suits_own_kernels(const graph::Graph& graph, const graph::Node& node);
/// Adds the `packed_conv` for such a node, which is the root of the match. `x` and the result have their channels last.
graph::ValueId add_channels_last_convolution(const passes::Match& match, graph::ValueId x, WeightCache& weights);

/// Makes a `narrow_conv` of each convolution to only a few channels.
passes::Rule narrow_rule();
/// Makes a `packed_conv` of each other one, and keeps the channels last from one to the next.
passes::Rule layout_rule(WeightCache& weights);
/// Joins a run of `narrow_conv` nodes into one.
passes::Rule chain_rule();

}  // namespace serrate::backends::cpu
