#pragma once

// What the graph tells of an output's axes.

#include <optional>

#include "graph/graph.h"
#include "serrate/model.h"

namespace serrate::job {

/// The axis of an output that counts the classes, if the graph leaves one choice. `has_batch_axis` rules out axis 0.
///
/// The number of classes belongs to the model, so in `[batch, tokens, 5]` it is axis 2. In `[1, 128, 5]` it is the axis
/// of a final softmax, or else the one that does not continue an axis of an input.
std::optional<int> find_class_axis(const graph::Graph& graph, const ValueInfo& output, bool has_batch_axis);

/// Whether one of its axes runs along the scan, as that of a score for each slice does.
bool continues_spatial_axis(const graph::Graph& graph, const ValueInfo& output);

}  // namespace serrate::job
