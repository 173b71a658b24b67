#pragma once

#include "passes/pattern.h"

namespace serrate::backends::cuda {

/// Computes in float32 an integer convolution or a static integer product whose weights are constant, and whose sums
/// are cast to floats. Whole numbers are exact in float32 up to 2^24. It applies before weights are widened.
void multiply_bytes_as_floats(graph::Graph& graph);
/// Leaves it to a convolution to pad with zeros, where the model does that in a node before it, as TensorFlow's do.
passes::Rule joined_padding_rule();
/// Makes a `packed_conv` of each float32 convolution, and keeps the channels last from one to the next.
passes::Rule convolution_rule();
/// Drops the bias of one that an instance norm follows, which would only subtract it again. That spares a pass over
/// the sums. It applies once epilogues are fused.
passes::Rule cancelled_bias_rule();

}  // namespace serrate::backends::cuda
