#include "passes/tracing.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fork_delay.h"

namespace serrate::passes {
namespace {

using graph::ValueId;
using ops::AxisLink;

constexpr std::string_view sees_all = "sees the whole volume";
constexpr std::string_view is_untraced = "does not keep its elements on a grid that can be followed";
constexpr std::string_view is_placed = "has an operand that depends on the place in the volume";
constexpr std::string_view mixes_axes = "joins values that lie differently in the volume";
constexpr std::string_view is_irregular = "resizes this volume by a ratio that no tile can repeat";
constexpr std::string_view reads_lengths = "depends on the size of the volume";

/// One node may multiply the period by no more than this.
constexpr int64_t longest_stride = 64;
constexpr int64_t longest_period = int64_t{1} << 32;

double distance_of_edges(const Course& a, const Course& b) {
  return std::max(std::abs(a.first_edge() - b.first_edge()), std::abs(a.last_edge() - b.last_edge()));
}

bool is_within(double distance, double play) { return distance <= play || is_near(distance, play); }

void take_first(std::optional<Obstacle>& kept, const std::optional<Obstacle>& other) {
  if (other && (!kept || other->node < kept->node)) kept = other;
}

/// What a value repeats, as `zeros_like` does its zero, or else the value.
const graph::Value& unrepeated(const graph::Graph& graph, ValueId id) {
  const graph::Node* producer = graph.producer(id);
  const bool repeats = producer != nullptr && producer->op->repeats_input();
  return repeats ? unrepeated(graph, producer->inputs[0]) : graph[id];
}

struct LinkedNode {
  const ops::Operator& op;
  const ops::Inference& in;
  std::span<const ops::Type> results;
};

std::optional<AxisLink> link_axis(const LinkedNode& node, size_t input, size_t axis, size_t output) {
  const ops::AxisQuery query{node.in, node.results, input, output, static_cast<int64_t>(axis)};
  return input == 0 ? node.op.link(query) : node.op.link_operand(query);
}

class Tracer {
 public:
  Tracer(const graph::Graph& graph, std::span<const Start> starts) : graph_(graph), traces_(graph.values.size()) {
    for (const Start& start : starts) {
      const ValueId id = graph.inputs[start.input].value;
      start_ = {.axis = start.axis, .length = graph[id].shape[start.axis].constant()};
      start_rank_ = graph[id].rank();
      traces_[id].course = start_;
    }
  }

  std::vector<Trace> run() && {
    for (index_ = 0; index_ < graph_.nodes.size(); ++index_) {
      const graph::Node& node = graph_.nodes[index_];
      const auto is_traced = [&](ValueId id) {
        return id != graph::omitted && (traces_[id].course || traces_[id].obstacle);
      };
      if (!node.op->reads_only_shape() && std::any_of(node.inputs.begin(), node.inputs.end(), is_traced)) visit(node);
    }
    return std::move(traces_);
  }

 private:
  void visit(const graph::Node& node) {
    const std::vector<const ops::Operand*> operands = graph_.operands(node.inputs);
    ops::Findings ignored;
    const ops::Inference in(operands, ignored);
    ops::Types results;
    for (const ValueId id : node.outputs) results.push_back(graph_[id]);
    const auto is_sized = [](const ops::Type& type) { return ops::to_numbers(type.shape).has_value(); };
    const bool are_results_sized = std::all_of(results.begin(), results.end(), is_sized);
    const LinkedNode linked{*node.op, in, results};
    for (size_t output = 0; output < results.size(); ++output) {
      Trace& result = traces_[node.outputs[output]];
      for (size_t input = 0; input < in.size(); ++input) {
        if (!in.has(input)) continue;
        const Trace& source = traces_[node.inputs[input]];
        take_first(result.obstacle, source.obstacle);
        take_first(result.irregularity, source.irregularity);
        if (!source.course) continue;
        const std::optional<Course> course =
            are_results_sized ? carry(linked, input, output, *source.course, result) : std::nullopt;
        course ? join(result, *course) : block(result, is_untraced);
      }
      if (result.course && has_placed_operand(node, linked, output, *result.course)) block(result, is_placed);
    }
  }

  void block(Trace& trace, std::string_view reason) const { take_first(trace.obstacle, Obstacle{index_, reason}); }

  std::optional<Course> carry(const LinkedNode& node, size_t input, size_t output, Course course, Trace& result) {
    const ops::Type& to = node.results[output];
    if (course.axis == AxisLink::no_axis) {
      // A model for planes may squeeze an axis of length 1 away, and put it back at the end.
      const bool is_view = node.op.is_reshape();
      if (is_view && to.rank() == start_rank_ && to.shape[start_.axis] == 1) course.axis = start_.axis;
      return course;
    }
    const std::optional<AxisLink> link = link_axis(node, input, course.axis, output);
    if (!link) return input == 0 && node.op.is_reshape() ? reshaped(course, node.in[0], to) : std::nullopt;
    if (link->sees_all) block(result, sees_all);
    if (link->axis == AxisLink::reduced || (link->axis < 0 && link->sees_all)) return std::nullopt;
    const bool fills_axis = course.fills_axis(node.in[input]);
    const graph::Expr& from = node.in[input].shape[std::exchange(course.axis, link->axis)];
    if (link->axis == AxisLink::no_axis) return course;
    const int64_t length = to.shape[link->axis].constant();
    const bool is_plain = link->map.is_identity() && link->map.reach == 0;
    if (is_plain && from == length) return course;
    // One place that is broadcast over many has no position.
    const bool is_broadcast = is_plain && from == 1 && node.op.axis_setting() != ops::AxisSetting::listed;
    if (!fills_axis || is_broadcast || length == 0) return std::nullopt;
    return resampled(course, *link, length, result);
  }

  static std::optional<Course> reshaped(Course course, const ops::Type& from, const ops::Type& to) {
    const Dims before = *ops::to_numbers(from.shape);
    const Dims after = *ops::to_numbers(to.shape);
    if (element_count(after) == 0) return std::nullopt;
    if (course.length == 1) {
      // The order of elements says nothing of such an axis, so it stays only where its neighbours on one side do.
      const int64_t from_end = std::ssize(before) - course.axis;
      if (course.axis < std::ssize(after) &&
          std::equal(before.begin(), before.begin() + course.axis + 1, after.begin())) {
        return course;
      }
      const bool keeps_tail =
          from_end <= std::ssize(after) && std::equal(before.end() - from_end, before.end(), after.end() - from_end);
      course.axis = keeps_tail ? std::ssize(after) - from_end : AxisLink::no_axis;
      return course;
    }
    const int64_t stride = course.inner * contiguous_strides(before)[course.axis];
    const Dims strides = contiguous_strides(after);
    for (course.axis = 0; course.axis < std::ssize(after); ++course.axis) {
      course.inner = stride / strides[course.axis];
      if (stride % strides[course.axis] == 0 && after[course.axis] % (course.inner * course.length) == 0) return course;
    }
    return std::nullopt;
  }

  Course resampled(const Course& source, const AxisLink& link, int64_t length, Trace& result) const {
    Course course = source;
    course.length = length;
    course.origin += source.step * link.map.start;
    course.step *= link.map.step;
    const double scale = std::abs(source.step);
    // A slice with a step could as well have started at any place within the step.
    course.play += link.map.kind != ops::AxisMap::Kind::move ? distance_of_edges(source, course)
                                                             : std::max(std::abs(course.step) - scale, 0.0);
    course.mirrored = std::max(course.mirrored, link.mirrored * scale);
    // What a node crops off the whole it also crops off a tile, which must make up for it.
    const double last = course.origin + course.step * static_cast<double>(length - 1);
    course.before = std::max(course.before + link.map.reach * scale, course.origin - course.step + 1);
    course.after =
        std::max(course.after + link.map.reach * scale, static_cast<double>(start_.length) - last - course.step);
    for (int64_t factor = 1; factor <= longest_stride && course.period < longest_period; ++factor) {
      const double places = static_cast<double>(course.period * factor) / course.step;
      if (!is_near(places, std::round(places)) || std::round(places) == 0) continue;
      course.period *= factor;
      return course;
    }
    take_first(result.irregularity, Obstacle{index_, is_irregular});
    return course;
  }

  void join(Trace& result, const Course& other) const {
    if (!result.course || result.course->axis == AxisLink::no_axis) {
      result.course = other;
      return;
    }
    if (other.axis == AxisLink::no_axis) return;
    // The way with less play speaks for both.
    const Course a = other.play < result.course->play ? other : *result.course;
    const Course b = other.play < result.course->play ? *result.course : other;
    Course& joined = *result.course = a;
    const bool lie_alike = a.axis == b.axis && a.inner == b.inner && a.length == b.length && a.step * b.step > 0;
    const double distance = distance_of_edges(a, b);
    joined.is_disputed = a.is_disputed || b.is_disputed || !is_near(distance, 0);
    joined.is_contradicted =
        a.is_contradicted || b.is_contradicted || !lie_alike || !is_within(distance, a.play + b.play);
    joined.before = std::max(a.before, b.before + a.origin - b.origin);
    joined.after = std::max(a.after, b.after + b.origin - a.origin);
    joined.mirrored = std::max(a.mirrored, b.mirrored);
    joined.period = std::min(a.period / std::gcd(a.period, b.period), longest_period / b.period + 1) * b.period;
    if (!lie_alike) block(result, mixes_axes);
    if (!is_near(a.step, b.step)) take_first(result.irregularity, Obstacle{index_, mixes_axes});
  }

  /// Whether a value that does not come from the traced axis, such as a table of positions, varies along it.
  bool has_placed_operand(const graph::Node& node, const LinkedNode& linked, size_t output,
                          const Course& course) const {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId id = node.inputs[input];
      if (id == graph::omitted || traces_[id].course || !ops::to_numbers(graph_[id].shape)) continue;
      for (size_t axis = 0; axis < graph_[id].rank(); ++axis) {
        if (!may_vary(id, graph_[id].rank() - axis)) continue;
        const std::optional<AxisLink> link = link_axis(linked, input, axis, output);
        if (link && link->axis == course.axis) return true;
      }
    }
    return false;
  }

  bool may_vary(ValueId id, size_t from_end) const {
    const graph::Value& value = unrepeated(graph_, id);
    return from_end <= value.rank() && value.shape[value.rank() - from_end] != 1;
  }

  const graph::Graph& graph_;
  std::vector<Trace> traces_;
  Course start_;
  size_t start_rank_ = 0;
  size_t index_ = 0;
};

bool have_equal_data(const graph::Value& a, const graph::Value& b) {
  if (a.data == b.data) return true;
  return a.data != nullptr && b.data != nullptr && a.shape == b.shape &&
         std::memcmp(a.data, b.data, a.constant().bytes()) == 0;
}

/// The nodes from whose elements an output is computed, without those behind values that the lengths decide.
std::vector<bool> nodes_behind(const graph::Graph& graph, size_t output) {
  std::vector<bool> marks(graph.nodes.size());
  const auto mark = [&](ValueId id) {
    if (id != graph::omitted && graph[id].producer >= 0 && !graph[id].is_constant()) marks[graph[id].producer] = true;
  };
  mark(graph.outputs[output].value);
  for (size_t index = marks.size(); index-- > 0;) {
    if (marks[index]) std::for_each(graph.nodes[index].inputs.begin(), graph.nodes[index].inputs.end(), mark);
  }
  return marks;
}

}  // namespace

bool is_near(double a, double b) { return std::abs(a - b) <= 1e-6; }

bool Course::returns_to(int64_t traced_length) const {
  return length == traced_length && step > 0 && !is_contradicted &&
         is_within(distance_of_edges(*this, Course{.length = length}), play);
}

std::vector<Trace> trace(const graph::Graph& graph, std::span<const Start> starts) {
  const ForkDelay delay;
  return Tracer(graph, starts).run();
}

Arrival arrival(const graph::Graph& graph, std::span<const std::vector<Trace>> traces, std::span<const int64_t> lengths,
                size_t output) {
  const ValueId id = graph.outputs[output].value;
  Arrival found;
  Dims taken;
  bool all_return = true;
  for (size_t index = 0; index < traces.size(); ++index) {
    const std::optional<Course>& course = traces[index][id].course;
    if (!course) return {};
    if (course->axis != AxisLink::no_axis) {
      if (!course->fills_axis(graph[id]) || ops::contains(taken, course->axis)) return {{}, course->is_contradicted};
      taken.push_back(course->axis);
    }
    all_return = all_return && course->returns_to(lengths[index]);
    found.is_in_conflict = found.is_in_conflict || course->is_disputed || course->is_contradicted;
    found.courses.push_back(*course);
  }
  if (!all_return) return found;
  for (Course& course : found.courses) std::tie(course.origin, course.step) = std::pair(0, 1);
  return {found.courses};
}

std::optional<Obstacle> find_difference(const graph::Graph& whole, const graph::Graph& tile,
                                        std::span<const Start> starts, size_t output) {
  const std::vector<Trace> of_whole = trace(whole, starts);
  const std::vector<Trace> of_tile = trace(tile, starts);
  const ValueId first = whole.inputs[starts[0].input].value;
  const auto missing = static_cast<double>(of_whole[first].course->length - of_tile[first].course->length);
  const auto lie_alike = [&](ValueId id) {
    const std::optional<Course>& a = of_whole[id].course;
    const std::optional<Course>& b = of_tile[id].course;
    if (!a || !b) return !a && !b;
    return is_near(a->origin, b->origin) && is_near(a->step, b->step) &&
           is_near(a->last_edge() - missing, b->last_edge());
  };
  const std::vector<bool> is_behind = nodes_behind(whole, output);
  for (size_t index = 0; index < whole.nodes.size(); ++index) {
    const graph::Node& node = whole.nodes[index];
    // The lengths may choose another branch.
    if (index >= tile.nodes.size() || tile.nodes[index].op != node.op || tile.nodes[index].inputs != node.inputs) {
      return Obstacle{index, reads_lengths};
    }
    if (!is_behind[index]) continue;
    bool is_same = std::all_of(node.outputs.begin(), node.outputs.end(), lie_alike);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (input > 0 && (node.op->is_reshape() || node.op->shape_reads(input))) continue;
      const ValueId id = node.inputs[input];
      is_same = is_same && (id == graph::omitted || have_equal_data(unrepeated(whole, id), unrepeated(tile, id)));
    }
    if (!is_same) return Obstacle{index, reads_lengths};
  }
  return std::nullopt;
}

}  // namespace serrate::passes
