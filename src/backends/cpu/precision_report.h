#pragma once

// What users are told of int8 and bfloat16: which layers have the precision, and whether it is worth having.

#include <optional>
#include <string>

#include "graph/graph.h"

namespace serrate::backends::cpu {

/// What `explain()` says of int8. It names the layers that stay in float32.
std::string int8_remarks(const graph::Graph& graph);
std::string bfloat16_remarks(const graph::Graph& graph);

/// Why the precision gains little on a graph, if most of its multiplications do without it.
std::optional<std::string> precision_shortfall(const graph::Graph& graph, DType precision);

}  // namespace serrate::backends::cpu
