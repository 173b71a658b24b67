#include "passes/block_layers.h"

#include <algorithm>

#include "base/axes.h"
#include "base/types.h"
#include "ops/block_weights.h"
#include "passes/pattern.h"

namespace serrate::passes {
namespace {

/// A matrix that comes from a `block_dequantize`.
struct DequantizedMatrix {
  const graph::Node* source;
  bool is_transposed = false;
  /// The casts on the way, the last one first.
  std::vector<ops::OperatorPointer> casts = {};

  /// The node that takes `first` and then the packed weights.
  ValueId read_by(graph::Rewriter& target, std::string_view name, ValueId first, std::string_view flag,
                  bool is_set) const {
    graph::ValueIds inputs = {first};
    for (const ValueId id : source->inputs) inputs.push_back(target.copy_of(id));
    ops::Attributes attributes = source->op->attributes();
    if (is_set) attributes.set(flag, 1);
    return target.add(name, inputs, attributes);
  }
};

std::optional<DequantizedMatrix> find_dequantized(const Graph& graph, ValueId id) {
  constexpr int most_nodes = 8;
  DequantizedMatrix found{};
  for (int count = 0; count < most_nodes && is_float(graph[id].dtype); ++count) {
    if ((found.source = made_by(graph, id, "block_dequantize")) != nullptr) return found;
    const graph::Node* node = graph.producer(id);
    if (made_by(graph, id, "cast") != nullptr) {
      found.casts.push_back(node->op);
    } else if (made_by(graph, id, "transpose") != nullptr && graph[id].rank() == 2) {
      const Dims order = node->op->attributes().integers("perm", {1, 0});
      found.is_transposed ^= order.size() != 2 || normalize_axis(order[0], 2) == 1;
    } else {
      break;
    }
    id = node->inputs[0];
  }
  return std::nullopt;
}

ValueId with_last_axes_swapped(graph::Rewriter& target, ValueId x) {
  const size_t rank = target[x].rank();
  if (rank < 2) return x;
  Dims order = axes_from(0, rank);
  std::swap(order[rank - 2], order[rank - 1]);
  return target.add("transpose", {x}, {{"perm", order}});
}

/// The weights are input `side`. On the left they make the transpose of the product of the two transposes.
std::optional<ValueId> as_block_linear(const Graph& graph, const graph::Node& node, size_t side,
                                       graph::Rewriter& target) {
  const DType dtype = graph[node.outputs[0]].dtype;
  const std::optional<DequantizedMatrix> weights = find_dequantized(graph, node.inputs[side]);
  if (!weights || dtype == DType::float64) return std::nullopt;
  // No kernel decodes floats of 6 or 8 bits, or codes with no scales, as fast as a product needs them.
  const graph::ValueIds& parts = weights->source->inputs;
  if (parts.size() <= ops::block_scales || parts[ops::block_scales] == graph::omitted ||
      (parts.size() > ops::block_levels && weights->source->op->attributes().get<int64_t>("bits") > 4)) {
    return std::nullopt;
  }
  const bool is_left = side == 0;
  ValueId x = target.add("cast", {target.copy_of(node.inputs[1 - side])}, {{"to", DType::float32}});
  if (is_left) x = with_last_axes_swapped(target, x);
  const ValueId y = weights->read_by(target, "block_linear", x, "lines_as_rows", weights->is_transposed == is_left);
  return target.add("cast", {is_left ? with_last_axes_swapped(target, y) : y}, {{"to", dtype}});
}

std::optional<ValueId> as_block_gather(const Graph& graph, const graph::Node& node, graph::Rewriter& target) {
  const std::optional<DequantizedMatrix> table = find_dequantized(graph, node.inputs[0]);
  if (!table) return std::nullopt;
  const int axis = normalize_axis(node.op->attributes().integer("axis", 0), 2);
  ValueId y = table->read_by(target, "block_gather", target.copy_of(node.inputs[1]), "axis",
                             (axis == 1) != table->is_transposed);
  if (table->is_transposed) {
    // The axis that is not gathered changes ends.
    Dims order = axes_from(0, target[y].rank());
    std::rotate(order.begin(), axis == 0 ? order.begin() + 1 : order.end() - 1, order.end());
    y = target.add("transpose", {y}, {{"perm", order}});
  }
  for (size_t index = table->casts.size(); index-- > 0;) y = target.add(table->casts[index], {y})[0];
  return y;
}

}  // namespace

void find_block_layers(Graph& graph) {
  const auto dequantizes = [](const graph::Node& node) { return node.op->name() == "block_dequantize"; };
  if (std::ranges::none_of(graph.nodes, dequantizes)) return;
  graph::Rewriter target(graph, graph.input_types(), graph::ShapeChains::keep);
  Graph rewritten = target.run([&](const graph::Node& node) -> std::optional<ValueId> {
    if (node.op->name() == "gather") return as_block_gather(graph, node, target);
    if (node.op->name() != "matmul") return std::nullopt;
    const std::optional<ValueId> product = as_block_linear(graph, node, 1, target);
    return product ? product : as_block_linear(graph, node, 0, target);
  });
  graph = std::move(rewritten);
}

}  // namespace serrate::passes
