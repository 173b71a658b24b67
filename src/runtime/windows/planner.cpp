#include "runtime/windows/planner.h"

#include <algorithm>

#include "base/fail.h"

namespace serrate::runtime {

using passes::Course;

Survey::Survey(const Subject& subject, Dims given)
    : lengths(std::move(given)), sized(passes::size_graph(subject.imported, subject.inputs_for(lengths))) {
  for (const Direction& direction : subject.directions) traces.push_back(passes::trace(sized.graph, direction.starts));
}

std::vector<Course> Survey::courses(size_t output) const {
  const std::vector<Course> found = passes::arrival(sized.graph, traces, lengths, output).courses;
  const auto is_usable = [](const Course& course) { return course.axis >= 0 && !course.is_contradicted; };
  return std::all_of(found.begin(), found.end(), is_usable) ? found : std::vector<Course>();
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

/// The axes of a result that the graph does not trace. With the input's rank they are the input's; with another, the
/// input's counted from either end, if their lengths are the tile's.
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
  const std::vector<Course> courses = tile.courses(output);
  const Dims guessed = courses.empty() ? guess_axes(tile.lengths, index) : Dims();
  for (size_t k = 0; k < directions_.size(); ++k) {
    const int64_t axis = courses.empty() ? guessed[k] : courses[k].axis;
    planned.axes.push_back({axis, {}});
    if (courses.empty() || (!is_cut(k) && tile.lengths[k] == lengths_[k])) continue;
    // Tiles lie side by side as the model lays them out only if each fills its window.
    const double step = directions_.size() < 3 ? tile.trace(k, output).course->step : courses[k].step;
    const double covered = step * static_cast<double>(planned.shape[axis]);
    planned.is_traced = planned.is_traced && passes::is_near(covered, static_cast<double>(tile.lengths[k]));
  }
  planned.is_traced = planned.is_traced && !courses.empty();
}

}  // namespace serrate::runtime
