#pragma once

// Passes over the bodies of loops and branches. All take and give graphs whose shape chains are kept.

#include "graph/control.h"

namespace serrate::passes {

/// Rewrites each loop as `add_simpler_loop` does, and makes one constant of the equal ones that different bodies hold,
/// so that a back end prepares it once.
void simplify_bodies(graph::Graph& graph);

/// Adds what a loop node computes, with less to do in each iteration. `inputs` are those of the node.
///
/// - A loop that runs while a counter is below a bound gets that number of iterations, so its results have known types.
/// - A value that the body only appends to is no longer carried. The body gives the pieces, and the loop joins them.
/// - The product of a weight and the iteration's slice of a sequence becomes one product over all slices, before the
/// loop.
graph::ValueIds add_simpler_loop(graph::Builder& graph, const graph::Graph& body, graph::LoopForm form,
                                 const graph::ValueIds& inputs);

/// A body of a node of a specialised graph, typed with what that graph knows of its inputs: which are constants or
/// lengths, and which of their lengths are numbers or are equal. Nothing if the body cannot be typed so.
std::optional<graph::Graph> narrowed_body(const graph::Graph& outer, const graph::Node& node, size_t body);

/// The types of the values that a branch computes, over the symbols of the graph around it. Unknown ones are left out.
std::vector<graph::Type> types_within(const graph::Graph& outer, const graph::Node& branch);

}  // namespace serrate::passes
