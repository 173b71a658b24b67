#include "passes/axis_position.h"

#include <algorithm>

namespace serrate::passes {
namespace {

using ops::AxisLink;

/// The order of the elements says nothing of an axis of length 1, so it stays only where its neighbours on one side do.
int64_t unit_axis_after_reshape(int64_t axis, const Dims& from, const Dims& to) {
  if (axis < std::ssize(to) && std::equal(from.begin(), from.begin() + axis + 1, to.begin())) return axis;
  const int64_t from_end = std::ssize(from) - axis;
  const bool keeps_tail =
      from_end <= std::ssize(to) && std::equal(from.end() - from_end, from.end(), to.end() - from_end);
  return keeps_tail ? std::ssize(to) - from_end : AxisLink::no_axis;
}

std::optional<AxisPosition> after_reshape(const AxisPosition& position, const Dims& from, const Dims& to) {
  if (element_count(to) == 0 || position.before + position.after > 0) return std::nullopt;
  if (position.length == 1) return AxisPosition{unit_axis_after_reshape(position.axis, from, to), 1};
  const int64_t stride = position.inner * contiguous_strides(from)[position.axis];
  const Dims strides = contiguous_strides(to);
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const int64_t inner = stride / strides[axis];
    if (stride % strides[axis] == 0 && to[axis] % (inner * position.length) == 0) {
      return AxisPosition{axis, position.length, inner};
    }
  }
  return std::nullopt;
}

/// An axis of tokens may gain and lose other tokens at its ends, as long as it keeps all the voxels.
std::optional<AxisPosition> among_tokens(AxisPosition position, const ops::AxisMap& map, int64_t from, int64_t to) {
  if (from == to && map.is_identity()) return position;
  if (map.kind != ops::AxisMap::Kind::move || map.step != 1 || map.reach != 0) return std::nullopt;
  const auto start = static_cast<int64_t>(map.start);
  position.before -= start;
  position.after += to - from + start;
  return position.before >= 0 && position.after >= 0 ? std::optional(position) : std::nullopt;
}

Passage through_link(AxisPosition position, AxisLink link, const graph::Type& source, const graph::Type& result) {
  if (link.axis == AxisLink::reduced) return {std::nullopt, link};
  const bool fills_axis = position.fills_axis(source);
  const int64_t from = source.shape[position.axis].constant();
  const int64_t to = link.axis == AxisLink::no_axis ? 1 : result.shape[link.axis].constant();
  position.axis = link.axis;
  if (from == to && link.map && link.map->is_identity() && link.map->reach == 0) link.map.reset();
  // Without a map, another length means that one voxel is broadcast over many, and so has no position.
  if (!link.map) return {from == to ? std::optional(position) : std::nullopt, link};
  if (!fills_axis) return {among_tokens(position, *link.map, from, to), {.sees_all = true}};
  if (link.is_piece || to == 0) return {std::nullopt, link};
  return {AxisPosition{link.axis, to}, link};
}

}  // namespace

LinkedNode::LinkedNode(const graph::Graph& graph, const graph::Node& node)
    : graph_(graph), node_(node), operands_(graph.operands(node.inputs)), in_(operands_, findings_) {
  for (const graph::ValueId id : node.outputs) {
    results_.push_back(graph[id]);
    are_results_sized_ = are_results_sized_ && ops::to_numbers(graph[id].shape);
  }
}

std::optional<AxisLink> LinkedNode::link(size_t input, int64_t axis, size_t output) const {
  const ops::AxisQuery query{in_, results_, input, output, axis};
  return input == 0 ? node_.op->link(query) : node_.op->link_operand(query);
}

Passage LinkedNode::carry(size_t input, const AxisPosition& position, size_t output, const Start& start) const {
  if (!are_results_sized_) return {};
  const graph::Type& result = results_[output];
  if (position.axis == AxisLink::no_axis) {
    // A model for planes may squeeze an axis of length 1 away, and put it back at the end.
    const bool is_back =
        result.rank() == graph_[graph_.inputs[start.input].value].rank() && result.shape[start.axis] == 1;
    return {AxisPosition{is_back ? start.axis : AxisLink::no_axis, 1}};
  }
  if (const auto found = link(input, position.axis, output)) return through_link(position, *found, in_[input], result);
  if (input > 0 || !node_.op->is_reshape()) return {};
  return {after_reshape(position, *ops::to_numbers(in_[0].shape), *ops::to_numbers(result.shape))};
}

}  // namespace serrate::passes
