#pragma once

#include "graph/graph.h"

namespace serrate::passes {

/// Has each product and each lookup that reads a `block_dequantize`, through any transposes and casts, read its packed
/// weights instead. For a graph whose shape chains are kept, before anything widens those weights.
void find_block_layers(graph::Graph& graph);

}  // namespace serrate::passes
