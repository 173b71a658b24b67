#pragma once

// The steps by which the CPU lowers a graph. cpu_backend.cpp has their order.

#include "backends/weights.h"
#include "passes/fusion.h"

namespace serrate::backends::cpu {

/// Prepares the constant weights of products and recurrent layers, and lets the originals go.
void prepare_weights(graph::Graph& graph, WeightCache& weights);
/// Gives each node whose weights were prepared so an operator that reads them.
void use_prepared_weights(graph::Graph& graph);
/// Joins the two directions of each recurrent layer into one node. It comes last, since no other step knows that node.
void join_directions(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied);

/// Makes a `narrow_conv` of each convolution to only a few channels.
passes::Rule narrow_rule();
/// Makes a `packed_conv` of each other one, and keeps the channels last from one to the next.
passes::Rule packed_rule(WeightCache& weights, DType precision);
/// Joins a run of `narrow_conv` nodes into one.
passes::Rule chain_rule();
/// Joins a depthwise `packed_conv` and the pointwise ones beside it into one `separable_conv`. All must be float32.
passes::Rule separable_rule();
/// Joins each run of elementwise nodes in a convolutional network into one node.
void chain_elementwise_nodes(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied);

}  // namespace serrate::backends::cpu
