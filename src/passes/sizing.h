#pragma once

#include <optional>
#include <span>

#include "graph/graph.h"
#include "graph/node_error.h"

namespace serrate::passes {

/// A graph for inputs of one size. Unlike a specialised graph it keeps every node, so that two can be compared.
struct SizedGraph {
  /// A length is a number unless the data decides it, and small values that the lengths decide are constants.
  graph::Graph graph;
  /// The error of the first node that cannot take such inputs.
  std::optional<graph::NodeError> failure;
};

/// Only small inputs, such as a Resize's scales, need their data.
SizedGraph size_graph(const graph::Graph& imported, std::span<const ops::Constant> inputs);

/// Whether the elements of an input of this shape could decide lengths.
bool may_hold_lengths(std::span<const int64_t> shape);

}  // namespace serrate::passes
