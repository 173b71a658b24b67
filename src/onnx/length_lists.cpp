#include "onnx/length_lists.h"

#include <map>

#include "base/fail.h"
#include "base/types.h"

namespace serrate::onnx {
namespace {

/// Some exporters compute shapes in int32, where a product of lengths could wrap and so has no expression. No shape is
/// meant to wrap, so this does the same sums in int64.
class ExactLengths {
 public:
  explicit ExactLengths(graph::Builder& graph) : graph_(graph) {}

  /// Omitted unless the value is made of lengths and constants.
  ValueId of(ValueId id, int depth = 0) {
    if (!found_.contains(id)) found_[id] = depth < deepest_chain ? rebuild(id, depth) : graph::omitted;
    return found_[id];
  }

 private:
  static constexpr int deepest_chain = 32;

  ValueId rebuild(ValueId id, int depth) {
    if (graph_[id].dtype != DType::int32 && graph_[id].dtype != DType::int64) return graph::omitted;
    if (graph_[id].integers()) return graph_.add("cast", {id}, {{"to", DType::int64}});
    if (graph_.producer(id) == nullptr) return graph::omitted;
    graph::Node node = *graph_.producer(id);
    if (node.op->repeats_input() && graph_[node.inputs[0]].shape == graph_[id].shape)
      return of(node.inputs[0], depth + 1);
    if (!node.op->computes_lengths(0) || node.outputs.size() > 1) return graph::omitted;
    for (size_t index = 0; index < node.inputs.size(); ++index) {
      if (!node.op->computes_lengths(index)) continue;
      node.inputs[index] = of(node.inputs[index], depth + 1);
      if (node.inputs[index] == graph::omitted) return graph::omitted;
    }
    return graph_.add(node.op, node.inputs)[0];
  }

  graph::Builder& graph_;
  std::map<ValueId, ValueId> found_;
};

}  // namespace

void widen_input(NodeContext& node, size_t index) {
  const DType dtype = node.type(index).dtype;
  if (is_integer(dtype) && dtype != DType::int64) {
    node.repair(fmt::format("input {} is {}, and is widened to int64", index, name(dtype)));
  }
  const ValueId exact = ExactLengths(node.graph).of(node[index]);
  if (exact != graph::omitted) node.inputs[index] = exact;
}

Dims distinct_axes(NodeContext& node, const Dims& axes) {
  Dims distinct;
  for (const int64_t listed : axes) {
    const int64_t axis = normalize_axis(listed, node.type(0).rank());
    if (ops::contains(distinct, axis)) {
      node.repair(fmt::format("axis {} is named twice, and counts once", axis));
    } else {
      distinct.push_back(axis);
    }
  }
  return distinct;
}

void keep_distinct_axes(NodeContext& node) {
  if (!node.has(1) || node.type(1).rank() != 1 || !is_integer(node.type(1).dtype)) return;
  const std::optional<Dims> axes = node.graph[node[1]].known_integers();
  if (!axes || axes->size() < 2) return;
  const Dims distinct = distinct_axes(node, *axes);
  if (distinct.size() < axes->size()) node.inputs[1] = node.graph.integers(distinct);
}

bool fix_list_lengths(NodeContext& node) {
  bool found = false;
  for (size_t index = node.inputs.size() > 1 ? 1 : 0; index < node.inputs.size(); ++index) {
    if (!node.has(index) || is_object(node.inputs[index])) continue;
    const graph::Type type = node.type(index);
    if (!is_integer(type.dtype) || type.rank() != 1 || type.shape[0].is_constant()) continue;
    const int64_t length = node.assume(node.graph.add("shape", {node[index]}), {2, 1, 3, 4, 5, 6, 8, 0});
    node.inputs[index] = node.graph.add("reshape", {node[index], node.graph.integers({length})}, {{"allowzero", 1}});
    found = true;
  }
  return found;
}

}  // namespace serrate::onnx
