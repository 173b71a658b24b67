#pragma once

#include <span>

#include "graph/graph.h"
#include "graph/node_error.h"

namespace serrate::runtime {

/// A plan may keep values in another layout, whose shapes mean nothing to the model's author. If the graph as it was
/// written refuses these inputs at the same node, this throws its account, and otherwise `error`.
///
/// `inputs` are as `passes::size_graph` takes them.
[[noreturn]] void throw_as_written(const graph::NodeError& error, const graph::Graph& imported,
                                   std::span<const ops::Constant> inputs);

}  // namespace serrate::runtime
