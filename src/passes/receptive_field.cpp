#include "passes/receptive_field.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/fork_delay.h"

namespace serrate::passes {
namespace {

using graph::ValueId;
using tensor::is_near;

constexpr std::string_view sees_all = "sees the whole volume";
constexpr std::string_view is_untraced = "does not keep its elements on a grid that can be followed";
constexpr std::string_view is_placed = "has an operand that depends on the place in the volume";
constexpr std::string_view mixes_axes = "joins values that lie differently in the volume";
constexpr std::string_view is_irregular = "resizes this volume by a ratio that no tile can repeat";
constexpr std::string_view reads_lengths = "depends on the size of the volume";

/// One node may multiply the period by no more than this.
constexpr int64_t longest_stride = 64;
constexpr int64_t longest_period = int64_t{1} << 32;

void keep_earlier(std::optional<Obstacle>& kept, const std::optional<Obstacle>& other) {
  if (other && (!kept || other->node < kept->node)) kept = other;
}

/// The value from before any broadcasts and casts. For `zeros_like(x)` that is the zero, whatever the shape of x.
const graph::Value& unrepeated(const graph::Graph& graph, ValueId id) {
  while (graph.producer(id) != nullptr && graph.producer(id)->op->repeats_input()) id = graph.producer(id)->inputs[0];
  return graph[id];
}

class FieldTracer {
 public:
  FieldTracer(const graph::Graph& graph, std::span<const Start> starts)
      : graph_(graph), start_(starts[0]), values_(graph.values.size()) {
    for (const Start& start : starts) {
      const ValueId id = graph.inputs[start.input].value;
      length_ = graph[id].shape[start.axis].constant();
      values_[id].field = ReceptiveField{{start.axis, length_}};
    }
  }

  std::vector<Dependence> run() && {
    const auto depends = [&](ValueId id) {
      return id != graph::omitted && (values_[id].field || values_[id].obstacle);
    };
    for (index_ = 0; index_ < graph_.nodes.size(); ++index_) {
      const graph::Node& node = graph_.nodes[index_];
      if (node.op->reads_only_shape() || std::ranges::none_of(node.inputs, depends)) continue;
      const LinkedNode linked(graph_, node);
      for (size_t output = 0; output < node.outputs.size(); ++output) visit(node, linked, output);
    }
    return std::move(values_);
  }

 private:
  void visit(const graph::Node& node, const LinkedNode& linked, size_t output) {
    Dependence& result = values_[node.outputs[output]];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      if (node.inputs[input] == graph::omitted) continue;
      const Dependence& source = values_[node.inputs[input]];
      keep_earlier(result.obstacle, source.obstacle);
      keep_earlier(result.irregularity, source.irregularity);
      if (!source.field) continue;
      const Passage passage = linked.carry(input, source.field->position, output, start_);
      if (passage.link.sees_all) block(result, sees_all);
      passage.position ? join(result, widened(*source.field, passage, result)) : block(result, is_untraced);
    }
    if (result.field && has_placed_operand(node, linked, output, result.field->position.axis)) block(result, is_placed);
  }

  void block(Dependence& value, std::string_view reason) const {
    keep_earlier(value.obstacle, Obstacle{index_, reason});
  }

  ReceptiveField widened(ReceptiveField field, const Passage& passage, Dependence& result) const {
    field.position = *passage.position;
    if (!passage.link.map) return field;
    const double voxel = std::abs(field.map.step);
    const double reach = passage.link.map->reach * voxel;
    const ops::AxisMap& map = field.map = field.map.then(*passage.link.map);
    field.mirrored = std::max(field.mirrored, passage.link.mirrored * voxel);
    // What a node crops off the whole it also crops off a tile, which must make up for it.
    field.before = std::max(field.before + reach, map.at(-1) + 1);
    field.after = std::max(field.after + reach,
                           static_cast<double>(length_) - map.at(static_cast<double>(field.position.length)));
    for (int64_t factor = 1; factor <= longest_stride && field.period < longest_period; ++factor) {
      const double voxels = static_cast<double>(field.period * factor) / map.step;
      if (!is_near(voxels, std::round(voxels)) || std::round(voxels) == 0) continue;
      field.period *= factor;
      return field;
    }
    keep_earlier(result.irregularity, Obstacle{index_, is_irregular});
    return field;
  }

  void join(Dependence& result, ReceptiveField b) const {
    if (!result.field || result.field->position.axis < 0) {
      result.field = b;
      return;
    }
    if (b.position.axis < 0) return;
    // The centres of the narrower field are kept. That is the skip connection's, which has drifted least.
    ReceptiveField& a = *result.field;
    if (b.before + b.after < a.before + a.after) std::swap(a, b);
    a.before = std::max(a.before, b.before + a.map.start - b.map.start);
    a.after = std::max(a.after, b.after + b.map.start - a.map.start);
    a.mirrored = std::max(a.mirrored, b.mirrored);
    a.period = std::min(a.period / std::gcd(a.period, b.period), longest_period / b.period + 1) * b.period;
    if (a.position != b.position || a.map.step * b.map.step <= 0) block(result, mixes_axes);
    if (!is_near(a.map.step, b.map.step)) keep_earlier(result.irregularity, Obstacle{index_, mixes_axes});
  }

  /// Whether a value that does not come from the inputs' axis, such as a table of positions, varies along it.
  bool has_placed_operand(const graph::Node& node, const LinkedNode& linked, size_t output, int64_t along) const {
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const ValueId id = node.inputs[input];
      if (id == graph::omitted || values_[id].field || !ops::to_numbers(graph_[id].shape)) continue;
      const graph::Lengths& varying = unrepeated(graph_, id).shape;
      const int64_t added = std::ssize(graph_[id].shape) - std::ssize(varying);
      for (int64_t axis = 0; axis < std::ssize(varying); ++axis) {
        const auto link = varying[axis] != 1 ? linked.link(input, added + axis, output) : std::nullopt;
        if (link && link->axis == along) return true;
      }
    }
    return false;
  }

  const graph::Graph& graph_;
  Start start_;
  int64_t length_ = 0;
  std::vector<Dependence> values_;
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
    if (marks[index]) std::ranges::for_each(graph.nodes[index].inputs, mark);
  }
  return marks;
}

}  // namespace

std::vector<Dependence> dependences(const graph::Graph& graph, std::span<const Start> starts) {
  const ForkDelay delay;
  return FieldTracer(graph, starts).run();
}

std::optional<Obstacle> find_difference(const graph::Graph& whole, const graph::Graph& tile,
                                        std::span<const Start> starts, size_t output) {
  const std::vector<Dependence> of_whole = dependences(whole, starts);
  const std::vector<Dependence> of_tile = dependences(tile, starts);
  const ValueId first = whole.inputs[starts[0].input].value;
  const double missing = of_whole[first].field->last_edge() - of_tile[first].field->last_edge();
  const auto lie_alike = [&](ValueId id) {
    const std::optional<ReceptiveField>& a = of_whole[id].field;
    const std::optional<ReceptiveField>& b = of_tile[id].field;
    if (!a || !b) return !a && !b;
    return is_near(a->map.start, b->map.start) && is_near(a->map.step, b->map.step) &&
           is_near(a->last_edge() - missing, b->last_edge());
  };
  const std::vector<bool> is_behind = nodes_behind(whole, output);
  for (size_t index = 0; index < whole.nodes.size(); ++index) {
    const graph::Node& node = whole.nodes[index];
    // An If on the lengths may take another branch for a tile, and then the two graphs have different nodes.
    if (index >= tile.nodes.size() || tile.nodes[index].op != node.op || tile.nodes[index].inputs != node.inputs) {
      return Obstacle{index, reads_lengths};
    }
    if (!is_behind[index]) continue;
    bool is_same = std::ranges::all_of(node.outputs, lie_alike);
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      // An input that gives the result's shape is expected to differ between a tile and the whole. Any other effect
      // that it has shows in the receptive fields.
      if (input > 0 && (node.op->is_reshape() || node.op->shape_reads(input))) continue;
      const ValueId id = node.inputs[input];
      is_same = is_same && (id == graph::omitted || have_equal_data(unrepeated(whole, id), unrepeated(tile, id)));
    }
    if (!is_same) return Obstacle{index, reads_lengths};
  }
  return std::nullopt;
}

}  // namespace serrate::passes
