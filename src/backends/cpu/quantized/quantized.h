#pragma once

// Statically quantised graphs on the CPU. A file has conversions around each float operator, or operators that are
// translated to the same. These rules keep the values between them in bytes:
//
//     dequantize -> conv -> relu -> quantize -> dequantize -> sigmoid -> quantize -> dequantize -> max_pool -> quantize
//
// becomes `quantized_conv -> look_up -> max_pool`. cpu_backend.cpp has the order of the three steps.

#include "backends/weights.h"
#include "passes/fusion.h"

namespace serrate::backends::cpu {

/// Makes a layer of each convolution and product of bytes with constant bytes, before weights are widened to floats.
void find_quantized_layers(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off);
/// Before `passes::fuse_layers`: joins conversions with the attention, movement and arithmetic between them.
void fuse_conversions(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied);
/// After it: takes the conversions that follow a layer into it, and moves the channels last.
void finish_quantized_layers(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied);

// The rules of those steps.

/// Moves bytes where their floats would be moved, pooled or padded.
passes::Rule dequantize_later_rule();
/// Quantises before a reshape, a transpose or a join.
passes::Rule quantize_earlier_rule();
/// Makes a `look_up` of any chain of elementwise operators from one byte to another.
passes::Rule table_rule();
/// Makes an `arithmetic` node of a sum, product, difference or quotient with its conversions and its clamp.
passes::Rule arithmetic_rule();
/// The same for a `quantize` whose only reader is its `dequantize`.
passes::Rule round_trip_rule();
passes::Rule quantized_layer_rule(WeightCache& weights);
/// Takes the cast of a layer's sums into it, with the scale of dynamic quantisation.
passes::Rule layer_scale_rule();
/// Takes in a `quantize`, or the `arithmetic` with a residual.
passes::Rule requantize_rule();

}  // namespace serrate::backends::cpu
