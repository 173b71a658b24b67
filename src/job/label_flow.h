#pragma once

// Which values of a graph hold labels, whatever their type.

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace serrate::job {

using Names = std::set<std::string>;

/// For each value, the inputs that must hold labels for it to hold labels, or nothing if it never does.
///
/// `Cast(ArgMax(Conv(x)))` needs no input, `mask * 2` needs {"mask"}, and `Conv(x)` never holds labels.
std::vector<std::optional<Names>> trace_labels(const graph::Graph& graph);

/// The inputs that the graph does nothing with but turn into integers or bools, as it does a float mask.
Names inputs_read_as_labels(const graph::Graph& graph);

/// Adds a check for NaN in front of each node that turns scores into the labels of these outputs, or of any output if
/// none is named. Such a node would hide the NaN behind a plausible label.
void refuse_nan_scores(graph::Graph& graph, const std::vector<std::string>& outputs);

}  // namespace serrate::job
