#pragma once

#include "backends/cuda/lowering.h"

namespace serrate::backends::cuda {

/// Moves the codes of each `block_linear` and `block_gather` node to the GPU as they are, and lets the originals go.
void upload_block_weights(graph::Graph& graph, const Target& target);

}  // namespace serrate::backends::cuda
