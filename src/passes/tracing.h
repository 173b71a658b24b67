#pragma once

// Follows a grid of voxels from a graph's inputs to its outputs. The graph is a `SizedGraph`'s.

#include <optional>
#include <span>
#include <vector>

#include "passes/axis_position.h"
#include "tensor/geometry/grid_path.h"

namespace serrate::passes {

/// Where the followed axes are in an output.
struct Arrival {
  /// For each of them the output's axis, or `AxisLink::no_axis`.
  Dims axes;
  /// Relative to the input's voxels.
  tensor::GridPath grid;
};

/// One for each output, unless some axis is lost on the way to it. `starts` has a list for each axis to follow, with an
/// entry for each input that lies on the grid.
std::vector<std::optional<Arrival>> arrivals(const graph::Graph& graph, std::span<const std::vector<Start>> starts);

}  // namespace serrate::passes
