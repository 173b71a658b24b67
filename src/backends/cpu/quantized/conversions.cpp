#include "backends/cpu/quantized/conversions.h"

#include <cmath>

namespace serrate::backends::cpu {
namespace {

/// Notes the axis of the data along which a constant varies. False if that makes two.
bool note_axis(const graph::Value& constant, size_t rank, std::optional<size_t>& found) {
  for (size_t index = 0; index < constant.rank(); ++index) {
    const size_t axis = index + rank - constant.rank();
    if (constant.shape[index] != 1 && std::exchange(found, axis).value_or(axis) != axis) return false;
  }
  return true;
}

}  // namespace

std::optional<Conversion> find_conversion(const graph::Builder& graph, graph::ValueId id, std::string_view name) {
  const graph::Node* node = passes::made_by(graph, id, name);
  // Attributes bring blocks, narrower types or another precision.
  if (node == nullptr || !node->op->attributes().key().empty()) return std::nullopt;
  Conversion found{node->inputs[0], node->inputs[1], node->inputs[2], {}, {}};
  const graph::Value& scales = graph[found.scale];
  const graph::Value& zeros = graph[found.zero];
  if (scales.data == nullptr || zeros.data == nullptr || !kernels::is_byte(zeros.dtype)) return std::nullopt;
  const size_t rank = graph[id].rank();
  if (!note_axis(scales, rank, found.axis) || !note_axis(zeros, rank, found.axis)) return std::nullopt;
  const Dims points = ops::read_integers(zeros.constant().block());
  const int64_t scale_count = scales.count().constant();
  if (points.empty() || scale_count == 0) return std::nullopt;
  for (int64_t index = 0; index < std::max<int64_t>(scale_count, std::ssize(points)); ++index) {
    const float scale = reinterpret_cast<const float*>(scales.data)[index % scale_count];
    if (!std::isnormal(scale) || scale < 0) return std::nullopt;
    found.each.push_back({zeros.dtype, scale, static_cast<int>(points[index % std::ssize(points)])});
  }
  return found;
}

std::optional<Conversion> find_whole_conversion(const graph::Builder& graph, graph::ValueId id, std::string_view name) {
  const graph::Node* node = passes::made_by(graph, id, name);
  if (node == nullptr || graph[node->inputs[1]].rank() > 0 || graph[node->inputs[2]].rank() > 0) return std::nullopt;
  return find_conversion(graph, id, name);
}

bool quantizes(const graph::Graph& graph, const graph::Node& node) {
  return node.op->name() == "quantize" && graph[node.inputs[1]].is_constant();
}

bool dequantizes(const graph::Graph& graph, const graph::Node& node) {
  return node.op->name() == "dequantize" && graph[node.inputs[1]].rank() == 0;
}

graph::ValueIds copied_operands(const passes::Match& match) {
  graph::ValueIds inputs = match.node().inputs;
  for (graph::ValueId& id : inputs) id = match.target().copy_of(id);
  return inputs;
}

graph::ValueId copied_result(const passes::Match& match) {
  return match.target().add(match.node().op, copied_operands(match))[0];
}

}  // namespace serrate::backends::cpu
