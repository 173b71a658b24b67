#include "runtime/windows/planner.h"

#include <algorithm>

#include "base/fail.h"

namespace serrate::runtime {

Survey::Survey(const Subject& subject, Dims given)
    : lengths(std::move(given)), sized(passes::size_graph(subject.imported, subject.inputs_for(lengths))) {
  std::vector<std::vector<passes::Start>> starts;
  for (const Direction& direction : subject.directions) {
    starts.push_back(direction.starts);
    dependences.push_back(passes::dependences(sized.graph, direction.starts));
  }
  arrivals = passes::arrivals(sized.graph, starts);
  for (std::optional<passes::Arrival>& arrival : arrivals) {
    if (arrival &&
        (std::ranges::min(arrival->axes) < 0 || arrival->grid.agreement() == tensor::GridPath::Agreement::clash))
      arrival.reset();
  }
}

Planner::Planner(const Window& window, const Subject& subject)
    : window_(window), subject_(subject), directions_(subject.directions) {
  for (const Direction& direction : directions_) lengths_.push_back(direction.length);
  tiling_.stretches.resize(directions_.size());
}

void Planner::take_shapes(const Survey& survey) {
  tiling_.traced = survey.lengths;
  std::vector<ops::Constant> results;
  for (const size_t output : subject_.outputs) {
    const std::optional<Dims> shape = ops::to_numbers(survey.result(output).shape);
    if ((!shape || survey.sized.failure) && results.empty()) results = subject_.run_tile(survey.lengths);
    tiling_.outputs.push_back({results.empty() ? *shape : results[tiling_.outputs.size()].shape});
  }
}

/// The window's axes in a result that the graph cannot follow. A result of the input's rank has them where the input
/// does. In any other they are counted from the end or else from the front, and must have the tile's lengths.
Dims Planner::guess_axes(const Dims& tile, size_t index) const {
  const Dims& shape = tiling_.outputs[index].shape;
  const int64_t input_rank = std::ssize(subject_.inputs[directions_[0].starts[0].input].shape);
  for (const int64_t rank : {std::ssize(shape), input_rank}) {
    Dims axes;
    for (const Direction& direction : directions_) {
      const int64_t axis = rank - direction.from_end;
      const bool exists = axis >= 0 && axis < std::ssize(shape);
      if (exists && (std::ssize(shape) == input_rank || shape[axis] == tile[axes.size()])) axes.push_back(axis);
    }
    if (axes.size() == directions_.size()) return axes;
  }
  fail(ErrorKind::model, "output \"{}\" of shape {} lacks the axes of the window: leave it out with `outputs`",
       name_of(subject_.outputs[index]), shape_text(shape));
}

void Planner::take_axes(const Survey& tile, size_t index) {
  const size_t output = subject_.outputs[index];
  Tiling::Output& planned = tiling_.outputs[index];
  const std::optional<passes::Arrival>& arrival = tile.arrivals[output];
  const Dims axes = arrival ? arrival->axes : guess_axes(tile.lengths, index);
  planned.is_traced = planned.is_traced && arrival;
  for (size_t k = 0; k < directions_.size(); ++k) {
    planned.axes.push_back({axes[k], {}});
    if (!arrival || (!is_cut(k) && tile.lengths[k] == lengths_[k])) continue;
    // The stitched result has the grid of a tile only if each tile's result covers its window exactly. A spatial axis
    // that the window leaves out may keep the grid from returning to the input's, so then the exact step counts.
    const std::optional<passes::ReceptiveField>& field = tile.dependence(k, output).field;
    const bool is_exact = directions_.size() < 3 && field && field->position.fills_axis(tile.result(output));
    const double step = is_exact ? field->map.step : arrival->grid.axes()[k].map.step;
    const double covered = step * static_cast<double>(planned.shape[axes[k]]);
    planned.is_traced = planned.is_traced && tensor::is_near(covered, static_cast<double>(tile.lengths[k]));
  }
}

}  // namespace serrate::runtime
