#include "passes/tracing.h"

#include <algorithm>

#include "base/fork_delay.h"

namespace serrate::passes {
namespace {

using tensor::GridPath;

/// Where the followed axes are in one value.
struct TracedGrid {
  std::vector<AxisPosition> positions;
  GridPath path;
};

/// A pixel shuffle that is written as reshapes leaves a block of channels behind each voxel, on several axes at once.
/// Those blocks are the voxels of a finer grid.
void absorb_blocks(TracedGrid& grid, const graph::Type& type) {
  const auto is_blocks = [&](const AxisPosition& at) {
    return at.axis < 0 || type.shape[at.axis] == at.length * at.inner;
  };
  const auto is_coarse = [](const AxisPosition& at) { return at.inner > 1; };
  if (std::ranges::count_if(grid.positions, is_coarse) < 2 || !std::ranges::all_of(grid.positions, is_blocks)) return;
  std::vector<GridPath::Axis> steps;
  for (AxisPosition& at : grid.positions) {
    steps.push_back({tensor::half_pixel_map(1 / static_cast<double>(at.inner)), at.length * at.inner});
    at = {at.axis, steps.back().length};
  }
  grid.path = grid.path.then(steps);
}

/// Whether `a` is a plane that is broadcast along an axis of `b`.
bool is_plane_of(const TracedGrid& a, const TracedGrid& b) {
  const auto is_kept = [](const AxisPosition& own, const AxisPosition& other) {
    return own.axis >= 0 || other.length == 1;
  };
  return !std::ranges::equal(a.positions, b.positions, is_kept);
}

TracedGrid join_traced(TracedGrid a, const TracedGrid& b) {
  if (is_plane_of(a, b)) return b;
  if (is_plane_of(b, a)) return a;
  a.path = a.path.joined(b.path);
  for (size_t k = 0; k < a.positions.size(); ++k) {
    if (a.positions[k].axis < 0) {
      a.positions[k] = b.positions[k];
    } else if (b.positions[k].axis >= 0 && a.positions[k] != b.positions[k]) {
      a.path = a.path.at_best(GridPath::Agreement::clash);
    }
  }
  return a;
}

class GridTracer {
 public:
  GridTracer(const graph::Graph& graph, std::span<const std::vector<Start>> starts)
      : graph_(graph), starts_(starts), grids_(graph.values.size()) {
    for (size_t index = 0; index < starts[0].size(); ++index) {
      const graph::ValueId id = graph.inputs[starts[0][index].input].value;
      std::vector<AxisPosition> positions;
      std::vector<GridPath::Axis> axes;
      for (const std::vector<Start>& list : starts) {
        positions.push_back({list[index].axis, graph[id].shape[list[index].axis].constant()});
        axes.push_back({{}, positions.back().length});
      }
      grids_[id] = TracedGrid{std::move(positions), GridPath(axes)};
    }
    for (const graph::Node& node : graph.nodes) visit(node);
  }

  std::optional<Arrival> arrival(graph::ValueId id) const {
    if (!grids_[id]) return std::nullopt;
    Dims axes;
    for (const AxisPosition& at : grids_[id]->positions) {
      if (at.axis >= 0 && (!at.fills_axis(graph_[id]) || ops::contains(axes, at.axis))) return std::nullopt;
      axes.push_back(at.axis);
    }
    return Arrival{axes, grids_[id]->path};
  }

 private:
  void visit(const graph::Node& node) {
    const auto is_traced = [&](graph::ValueId id) { return id != graph::omitted && grids_[id]; };
    if (node.op->reads_only_shape() || std::ranges::none_of(node.inputs, is_traced)) return;
    const LinkedNode linked(graph_, node);
    for (size_t output = 0; output < node.outputs.size(); ++output) {
      std::optional<TracedGrid>& result = grids_[node.outputs[output]];
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (!is_traced(node.inputs[input])) continue;
        // An operand that has lost the grid has no say, so one that has it is enough.
        if (const auto grid = carry(linked, input, output, *grids_[node.inputs[input]])) {
          result = result ? join_traced(*result, *grid) : *grid;
        }
      }
      if (result && node.op->is_reshape()) absorb_blocks(*result, graph_[node.outputs[output]]);
    }
  }

  std::optional<TracedGrid> carry(const LinkedNode& node, size_t input, size_t output, TracedGrid grid) const {
    std::vector<GridPath::Axis> steps;
    for (size_t k = 0; k < starts_.size(); ++k) {
      const Passage passage = node.carry(input, grid.positions[k], output, starts_[k][0]);
      if (!passage.position) return std::nullopt;
      grid.positions[k] = *passage.position;
      steps.push_back({passage.link.map.value_or(ops::AxisMap()), passage.position->length});
    }
    grid.path = grid.path.then(steps);
    return grid;
  }

  const graph::Graph& graph_;
  std::span<const std::vector<Start>> starts_;
  std::vector<std::optional<TracedGrid>> grids_;
};

}  // namespace

std::vector<std::optional<Arrival>> arrivals(const graph::Graph& graph, std::span<const std::vector<Start>> starts) {
  const ForkDelay delay;
  const GridTracer tracer(graph, starts);
  std::vector<std::optional<Arrival>> found;
  found.reserve(graph.outputs.size());
  for (const graph::Port& output : graph.outputs) found.push_back(tracer.arrival(output.value));
  return found;
}

}  // namespace serrate::passes
