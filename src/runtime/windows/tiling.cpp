#include "runtime/windows/tiling.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "base/fail.h"
#include "base/types.h"
#include "passes/sizing.h"

namespace serrate::runtime {
namespace {

using passes::Course;
using passes::is_near;
using Traces = std::vector<std::vector<passes::Trace>>;

/// A margin that was given grows to keep the tiles aligned, unless they would grow by more than this and their size.
constexpr int64_t usual_period = 64;

/// The model for inputs of some lengths in the directions.
struct Survey {
  Dims lengths;
  passes::SizedGraph sized;
  Traces traces;

  Survey(const Subject& subject, Dims given)
      : lengths(std::move(given)), sized(passes::size_graph(subject.imported, subject.inputs_for(lengths))) {
    for (const Direction& direction : subject.directions)
      traces.push_back(passes::trace(sized.graph, direction.starts));
  }

  const graph::Value& result(size_t output) const { return sized.graph[sized.graph.outputs[output].value]; }
  const passes::Trace& trace(size_t direction, size_t output) const {
    return traces[direction][sized.graph.outputs[output].value];
  }
  /// Empty unless each direction arrives as an axis.
  std::vector<Course> courses(size_t output) const {
    const std::vector<Course> found = passes::arrival(sized.graph, traces, lengths, output).courses;
    const auto is_usable = [](const Course& course) { return course.axis >= 0 && !course.is_contradicted; };
    return std::all_of(found.begin(), found.end(), is_usable) ? found : std::vector<Course>();
  }
};

class Planner {
 public:
  Planner(const Window& window, const Subject& subject)
      : window_(window), subject_(subject), directions_(subject.directions) {
    for (const Direction& direction : directions_) lengths_.push_back(direction.length);
    tiling_.stretches.resize(directions_.size());
    cores_.resize(directions_.size());
  }

  Tiling run() && {
    blends(window_) ? plan_blending() : plan_margins();
    return std::move(tiling_);
  }

 private:
  const std::string& name_of(size_t output) const { return subject_.imported.outputs[output].name; }
  bool is_cut(size_t direction) const { return lengths_[direction] > directions_[direction].size; }

  /// Starts the outputs with the shapes that they have for the surveyed lengths.
  void take_shapes(const Survey& survey) {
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
  Dims guess_axes(const Dims& tile, size_t index) const {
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

  void take_axes(const Survey& tile, size_t index) {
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
      planned.is_traced = planned.is_traced && is_near(covered, static_cast<double>(tile.lengths[k]));
    }
    planned.is_traced = planned.is_traced && !courses.empty();
  }

  void plan_blending() {
    const Survey tile(subject_, first_tile(window_, directions_));
    for (size_t k = 0; k < directions_.size(); ++k) {
      const int64_t size = directions_[k].size;
      const int64_t step =
          std::max<int64_t>(static_cast<int64_t>(static_cast<double>(size) * (1 - window_.overlap)), 1);
      for (int64_t start = 0; start + size < lengths_[k]; start += step) tiling_.stretches[k].push_back({start, size});
      tiling_.stretches[k].push_back({is_cut(k) ? lengths_[k] - size : -((size - lengths_[k]) / 2), size});
    }
    take_shapes(tile);
    for (size_t index = 0; index < tiling_.outputs.size(); ++index) {
      take_axes(tile, index);
      const size_t output = subject_.outputs[index];
      if (!is_float(tile.result(output).dtype)) {
        fail(ErrorKind::model, "output \"{}\" holds {}, which cannot be blended: give the window a margin",
             name_of(output), name(tile.result(output).dtype));
      }
      for (size_t k = 0; k < directions_.size(); ++k) place_windows(tiling_.outputs[index], k);
    }
  }

  /// A result that is larger or smaller than its window scales everything, rounded as in MONAI.
  void place_windows(Tiling::Output& output, size_t k) const {
    Tiling::Axis& axis = output.axes[k];
    const int64_t whole = output.shape[axis.axis];
    const int64_t size = directions_[k].size;
    const auto scaled = [&](int64_t place) { return checked_multiply(place, whole) / size; };
    const auto rounded = [&](int64_t place) {
      return std::llrint(static_cast<double>(place) * static_cast<double>(whole) / static_cast<double>(size));
    };
    for (const Tiling::Stretch& stretch : tiling_.stretches[k]) {
      const int64_t from = is_cut(k) ? 0 : rounded(-stretch.start);
      const int64_t length = is_cut(k) ? whole : rounded(lengths_[k] - stretch.start) - from;
      axis.pieces.push_back({whole, from, is_cut(k) ? scaled(stretch.start) : 0, length});
      output.is_traced = output.is_traced && checked_multiply(stretch.start, whole) % size == 0;
    }
    output.shape[axis.axis] = axis.pieces.back().to + axis.pieces.back().length;
  }

  void plan_margins() {
    const Survey whole(subject_, lengths_);
    const int64_t* given = std::get_if<int64_t>(&window_.margin);
    if (given == nullptr) {
      if (whole.sized.failure) std::rethrow_exception(whole.sized.failure);
      refuse_obstacles(whole);
    }
    bool is_whole = true;
    for (size_t k = 0; k < directions_.size(); ++k) {
      const std::optional<int64_t> tile = one_length(whole, k);
      is_whole = is_whole && (tile ? *tile == lengths_[k] : !is_cut(k));
    }
    if (element_count(lengths_) == 0 || is_whole) {
      for (size_t k = 0; k < directions_.size(); ++k) tiling_.stretches[k] = {{0, lengths_[k]}};
      return take_shapes(whole);
    }
    const auto is_followed = [&](size_t output) {
      const std::vector<Course> courses = whole.courses(output);
      const auto ascends = [](const Course& course) { return course.step > 0; };
      return !courses.empty() && (given == nullptr || std::all_of(courses.begin(), courses.end(), ascends));
    };
    const bool is_traced =
        !whole.sized.failure && std::all_of(subject_.outputs.begin(), subject_.outputs.end(), is_followed);
    for (size_t k = 0; k < directions_.size(); ++k) {
      const bool is_exact = given == nullptr;
      const int64_t margin = is_exact ? reach_of(whole, k) : std::min(*given, lengths_[k]);
      int64_t period = whole.sized.failure ? 1 : period_of(whole, k);
      if (!is_exact && period > std::max(usual_period, directions_[k].size)) period = 1;
      const std::optional<int64_t> tile = one_length(whole, k);
      tile ? cut_to_length(k, *tile, margin, period, is_exact) : cut(k, margin, period, is_exact);
      if (is_exact) refuse_differences(whole, k);
    }
    is_traced ? place_cores(whole) : place_cores_by_ratio();
  }

  /// The length of every tile: the declared one, or the window's own where the model does not take the sample's.
  std::optional<int64_t> one_length(const Survey& whole, size_t k) const {
    const passes::Start& first = directions_[k].starts[0];
    const graph::Graph& imported = subject_.imported;
    const std::optional<int64_t> declared = imported[imported.inputs[first.input].value].shape[first.axis].known();
    if (declared || !whole.sized.failure) return declared;
    return directions_[k].size + (is_cut(k) ? 2 * std::min(std::get<int64_t>(window_.margin), lengths_[k]) : 0);
  }

  [[noreturn]] static void refuse(const graph::Graph& graph, const passes::Obstacle& obstacle) {
    fail(ErrorKind::model,
         "{} {}, so no margin makes tiles equal the whole: blend the windows, or give a margin yourself",
         graph.nodes[obstacle.node].label, obstacle.reason);
  }

  void refuse_obstacles(const Survey& whole) const {
    for (const size_t output : subject_.outputs) {
      for (size_t k = 0; k < directions_.size(); ++k) {
        const passes::Trace& trace = whole.trace(k, output);
        if (trace.obstacle && lengths_[k] > 1 && element_count(lengths_) > 0)
          refuse(whole.sized.graph, *trace.obstacle);
        if (trace.irregularity && is_cut(k)) refuse(whole.sized.graph, *trace.irregularity);
      }
    }
  }

  void refuse_differences(const Survey& whole, size_t k) const {
    std::set<int64_t> lengths;
    for (const Tiling::Stretch& stretch : tiling_.stretches[k]) lengths.insert(stretch.length);
    lengths.erase(lengths_[k]);
    Dims tile = lengths_;
    for (const int64_t length : lengths) {
      tile[k] = length;
      const graph::Graph graph = passes::size_graph(subject_.imported, subject_.inputs_for(tile)).graph;
      for (const size_t output : subject_.outputs) {
        const auto obstacle = passes::find_difference(whole.sized.graph, graph, directions_[k].starts, output);
        if (obstacle) refuse(whole.sized.graph, *obstacle);
      }
    }
  }

  int64_t period_of(const Survey& whole, size_t k) const {
    int64_t period = 1;
    for (const size_t output : subject_.outputs) {
      const passes::Trace& trace = whole.trace(k, output);
      if (!trace.course || trace.irregularity) continue;
      period = std::min(period / std::gcd(period, trace.course->period), lengths_[k]) *
               std::min(trace.course->period, lengths_[k]);
    }
    return std::max<int64_t>(period, 1);
  }

  int64_t reach_of(const Survey& whole, size_t k) const {
    double reach = 0;
    for (const size_t output : subject_.outputs) {
      const std::optional<Course>& course = whole.trace(k, output).course;
      if (!course) continue;
      const bool overhangs =
          course->first_edge() < -0.5 || course->last_edge() > static_cast<double>(lengths_[k]) - 0.5;
      reach = std::max(reach, std::max(course->before, course->after) + (overhangs ? course->mirrored : 0));
    }
    // A place belongs to the core in which its position lies, which may be half a voxel outside its first centre.
    return static_cast<int64_t>(std::min(reach + 0.501, static_cast<double>(lengths_[k])));
  }

  /// Both ends of a tile lie a multiple of the period from those of the sample.
  void cut(size_t k, int64_t margin, int64_t period, bool is_exact) {
    const int64_t length = lengths_[k];
    const int64_t size = std::min(directions_[k].size, length);
    // No tile is so short that the model has nothing to say of it.
    const int64_t least = is_exact ? margin + period : size;
    for (int64_t core = 0; core < length; core += size) {
      const int64_t start = std::max<int64_t>(std::min(core, length - least) - margin, 0) / period * period;
      const int64_t rest = std::max<int64_t>(length - std::max(core + size, least) - margin, 0) / period * period;
      const Tiling::Stretch stretch{start, length - rest - start};
      std::vector<Tiling::Stretch>& stretches = tiling_.stretches[k];
      if (!stretches.empty() && stretches.back().start == start && stretches.back().length == stretch.length) continue;
      stretches.push_back(stretch);
      cores_[k].push_back(core);
    }
  }

  /// Each core is what the margins leave of a tile. A short axis is padded, as it is for blending.
  void cut_to_length(size_t k, int64_t tile, int64_t margin, int64_t period, bool is_exact) {
    const int64_t last = lengths_[k] - tile;
    const int64_t step = (tile - 2 * margin) / period * period;
    if (last < 0 && is_exact) {
      fail(ErrorKind::model,
           "the model takes {} voxels along an axis, got {}: pad the sample, blend the windows, or give a margin "
           "yourself",
           tile, lengths_[k]);
    }
    if (last > 0 && (step <= 0 || (is_exact && last % period != 0))) {
      fail(ErrorKind::model,
           "the model takes {} voxels along an axis, which cannot tile {} with a margin of {} and strides of {}", tile,
           lengths_[k], margin, period);
    }
    tiling_.stretches[k] = {{std::min<int64_t>(last, 0) / 2 / period * period, tile}};
    cores_[k] = {0};
    for (int64_t start = 0; start < last; start += step) {
      tiling_.stretches[k].push_back({std::min(start + step, last), tile});
      cores_[k].push_back(start + tile - margin);
    }
  }

  void place_cores(const Survey& whole) {
    take_shapes(whole);
    for (size_t index = 0; index < tiling_.outputs.size(); ++index) {
      const size_t output = subject_.outputs[index];
      const std::vector<Course> courses = whole.courses(output);
      for (size_t k = 0; k < directions_.size(); ++k) {
        // The reach counts from the true positions, which the input's grid may stand in for.
        const Course& own = *whole.trace(k, output).course;
        tiling_.outputs[index].axes.push_back(
            cores_along(k, is_near(own.step, courses[k].step) ? own : courses[k], output));
      }
    }
  }

  /// Takes each result to fill its tile.
  void place_cores_by_ratio() {
    Dims lengths;
    for (const std::vector<Tiling::Stretch>& stretches : tiling_.stretches) lengths.push_back(stretches[0].length);
    const Survey tile(subject_, lengths);
    take_shapes(tile);
    for (size_t index = 0; index < tiling_.outputs.size(); ++index) {
      take_axes(tile, index);
      Tiling::Output& planned = tiling_.outputs[index];
      for (size_t k = 0; k < directions_.size(); ++k) {
        int64_t& length = planned.shape[planned.axes[k].axis];
        const double step = static_cast<double>(lengths[k]) / static_cast<double>(std::max<int64_t>(length, 1));
        length = std::llround(static_cast<double>(lengths_[k]) / step);
        const Course course{.axis = planned.axes[k].axis, .length = length, .origin = (step - 1) / 2, .step = step};
        planned.axes[k] = cores_along(k, course, subject_.outputs[index]);
      }
    }
  }

  Tiling::Axis cores_along(size_t k, const Course& course, size_t output) const {
    const auto places = [&](int64_t voxels) {
      const double count = static_cast<double>(voxels) / course.step;
      if (!is_near(count, std::round(count))) {
        fail(ErrorKind::model,
             "output \"{}\" has a place for every {} voxels: the size and the margin must be multiples of that",
             name_of(output), course.step);
      }
      return std::llround(count);
    };
    const auto first_of_core = [&](size_t tile) -> int64_t {
      if (tile == 0 || tile == cores_[k].size()) return tile == 0 ? 0 : course.length;
      const double place = std::ceil((static_cast<double>(cores_[k][tile]) - 0.5 - course.origin) / course.step - 1e-6);
      return std::clamp<int64_t>(std::llround(place), 0, course.length);
    };
    Tiling::Axis axis{course.axis, {}};
    for (const Tiling::Stretch& stretch : tiling_.stretches[k]) {
      const int64_t to = first_of_core(axis.pieces.size());
      const Tiling::Piece piece{course.length - places(lengths_[k] - stretch.length), to - places(stretch.start), to,
                                first_of_core(axis.pieces.size() + 1) - to};
      if (piece.length > 0 && (piece.from < 0 || piece.from + piece.length > piece.whole)) {
        fail(ErrorKind::model, "output \"{}\" leaves out more of a tile than the margin: give a wider one, or \"auto\"",
             name_of(output));
      }
      axis.pieces.push_back(piece);
    }
    return axis;
  }

  const Window& window_;
  const Subject& subject_;
  std::span<const Direction> directions_;
  Dims lengths_;
  /// Where the part starts that each stretch is kept for.
  std::vector<std::vector<int64_t>> cores_;
  Tiling tiling_;
};

}  // namespace

std::vector<ops::Constant> Subject::inputs_for(const Dims& lengths) const {
  std::vector<ops::Constant> resized(inputs.begin(), inputs.end());
  for (size_t k = 0; k < directions.size(); ++k) {
    for (const passes::Start& start : directions[k].starts) {
      resized[start.input].shape[start.axis] = lengths[k];
      resized[start.input].data = nullptr;
    }
  }
  return resized;
}

Tiling plan_tiling(const Window& window, const Subject& subject) { return Planner(window, subject).run(); }

Dims first_tile(const Window& window, std::span<const Direction> directions) {
  const int64_t* margin = std::get_if<int64_t>(&window.margin);
  Dims lengths;
  for (const Direction& direction : directions) {
    const int64_t wanted = direction.size + (margin != nullptr ? std::min(*margin, direction.length) : 0);
    lengths.push_back(blends(window) ? wanted : std::min(wanted, direction.length));
  }
  return lengths;
}

}  // namespace serrate::runtime
