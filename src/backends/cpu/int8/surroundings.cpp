#include "backends/cpu/int8/surroundings.h"

#include <algorithm>

#include "base/types.h"
#include "passes/pattern.h"

namespace serrate::backends::cpu {
namespace {

using graph::Graph;
using graph::Node;
using graph::ValueId;

bool is_named(const Node* node, std::initializer_list<std::string_view> names) {
  return node != nullptr && std::ranges::find(names, node->op->name()) != names.end();
}

/// The value before any casts and changes of shape.
ValueId before_views(const Graph& graph, ValueId id) {
  for (const Node* node = graph.producer(id); node != nullptr; node = graph.producer(id)) {
    if (!node->op->is_reshape() && !is_named(node, {"cast", "identity", "dropout"})) break;
    id = node->inputs[0];
  }
  return id;
}

std::optional<ops::Constant> row_constant(const Graph& graph, const Node& node, size_t input, int64_t channels) {
  if (input >= node.inputs.size() || node.inputs[input] == graph::omitted) return std::nullopt;
  const graph::Value& value = graph[node.inputs[input]];
  const bool is_row = value.rank() > 0 && value.shape.back() == channels && value.count() == channels;
  return value.data != nullptr && value.dtype == DType::float32 && is_row ? std::optional(value.constant())
                                                                          : std::nullopt;
}

/// If the value comes from that operator and a constant row, gives the row and moves on to the other operand.
std::optional<ops::Constant> peel_row(const Graph& graph, ValueId& id, std::string_view name, int64_t channels) {
  const Node* node = passes::made_by(graph, id, name);
  for (size_t input = 0; node != nullptr && input < 2; ++input) {
    if (std::optional<ops::Constant> row = row_constant(graph, *node, input, channels)) {
      id = before_views(graph, node->inputs[1 - input]);
      return row;
    }
  }
  return std::nullopt;
}

/// Whether the value is the root of a mean plus an epsilon, or the inverse of that.
bool is_deviation(const Graph& graph, ValueId id) {
  const Node* node = graph.producer(id);
  if (is_named(node, {"reciprocal", "div"})) node = graph.producer(node->inputs.back());
  if (!is_named(node, {"sqrt"})) return false;
  node = graph.producer(node->inputs[0]);
  const auto is_mean = [&](ValueId input) { return passes::made_by(graph, input, "reduce_mean") != nullptr; };
  return is_named(node, {"add"}) && std::ranges::any_of(node->inputs, is_mean);
}

bool is_magnifier(const Graph& graph, const Node& node, size_t input) {
  if (is_named(&node, {"cast"}))
    return is_float(graph[node.inputs[0]].dtype) && !is_float(graph[node.outputs[0]].dtype);
  if (is_named(&node, {"div", "grid_sample", "roi_align", "roi_pool"})) return input == 1;
  return is_named(&node, {"log", "sqrt", "reciprocal", "sin", "cos", "tan", "floor", "ceil", "round", "mod", "fmod",
                          "equal", "affine_grid"});
}

bool passes_errors_on(const Node& node, size_t input) {
  return node.op->moves(input) ||
         is_named(&node, {"add", "sub", "mul", "div", "pow", "neg", "abs", "min", "max", "cast", "linear", "matmul"});
}

}  // namespace

std::optional<NormConstants> norm_before(const Graph& graph, ValueId id, int64_t channels) {
  id = before_views(graph, id);
  NormConstants found{.shift = peel_row(graph, id, "add", channels)};
  found.scale = peel_row(graph, id, "mul", channels);
  const Node* node = graph.producer(id);
  if (is_named(node, {"layer_norm", "rms_norm"})) {
    if (found.scale || found.shift) return found;
    return NormConstants{row_constant(graph, *node, 1, channels), row_constant(graph, *node, 2, channels)};
  }
  const auto divides = [&](ValueId input) { return is_deviation(graph, input); };
  return is_named(node, {"div", "mul"}) && std::ranges::any_of(node->inputs, divides) ? std::optional(found)
                                                                                      : std::nullopt;
}

std::vector<bool> find_learned_values(const Graph& graph) {
  std::vector<bool> learned(graph.values.size());
  for (const Node& node : graph.nodes) {
    const bool is_learned =
        is_named(&node, {"linear", "conv", "conv_transpose", "layer_norm", "rms_norm", "group_norm", "lstm", "gru"}) ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return id != graph::omitted && learned[id]; });
    for (const ValueId id : node.outputs) learned[id] = is_learned;
  }
  return learned;
}

std::vector<std::string_view> find_magnifiers(const Graph& graph) {
  std::vector<std::string_view> magnifiers(graph.values.size());
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t input = 0; input < node->inputs.size(); ++input) {
      const ValueId id = node->inputs[input];
      if (id == graph::omitted || !is_float(graph[id].dtype) || !magnifiers[id].empty()) continue;
      if (is_magnifier(graph, *node, input)) {
        magnifiers[id] = node->op->name();
      } else if (passes_errors_on(*node, input)) {
        for (const ValueId result : node->outputs) magnifiers[id] = std::max(magnifiers[id], magnifiers[result]);
      }
    }
  }
  return magnifiers;
}

}  // namespace serrate::backends::cpu
