// Operators that only pick elements give the same on bytes as on floats, with a quarter of the memory. Once the
// conversions on their two sides have met, they cancel or become one table.

#include "backends/cpu/quantized/conversions.h"
#include "backends/cpu/quantized/quantized.h"
#include "ops/filtering.h"

namespace serrate::backends::cpu {
namespace {

using graph::ValueId;

/// `quantize_earlier` looks back through at most so many nodes.
constexpr int longest_way_back = 16;

bool only_reorders(const ops::Operator& op) { return op.is_folded_view() || op.name() == "transpose"; }

/// Whether each element of the results is one of input 0, or of the other inputs that the operator `moves`.
bool picks_elements(const graph::Node& node) {
  const ops::Operator& op = *node.op;
  if (const auto* filter = dynamic_cast<const ops::Filtering*>(&op)) {
    // A crop may give its extrapolation value.
    const auto* transform = op.attributes().find<std::string>("coordinate_transformation_mode");
    if (filter->combine() == kernels::Combine::pick) return transform == nullptr || *transform != "tf_crop_and_resize";
    return filter->combine() == kernels::Combine::max && node.outputs.size() == 1;
  }
  return op.moves(0) && !op.repeats_input();
}

/// A pad with 0 is one with the zero point.
bool pads_with_zeros(const passes::Match& match) {
  const graph::ValueIds& inputs = match.node().inputs;
  return match.node().op->name() == "pad" &&
         (inputs.size() < 3 || inputs[2] == graph::omitted || match.source()[inputs[2]].scalar() == 0);
}

/// A table that only a reshape or a transpose reads comes after it too, so that transposes meet.
ValueId add_before_table(const passes::Match& match, graph::ValueIds inputs) {
  graph::Rewriter& target = match.target();
  const graph::Node* found = passes::made_by(target, inputs[0], "look_up");
  if (found == nullptr || match.source()[match.node().inputs[0]].uses != 1)
    return target.add(match.node().op, inputs)[0];
  const graph::Node table = *found;
  return target.add(table.op, target.add(match.node().op, table.inputs))[0];
}

std::optional<ValueId> dequantize_later(const passes::Match& match) {
  const graph::Node& node = match.node();
  const bool pads = pads_with_zeros(match);
  if (node.inputs.empty() || (!pads && !picks_elements(node))) return std::nullopt;
  graph::Rewriter& target = match.target();
  graph::ValueIds inputs = copied_operands(match);
  const std::optional<Conversion> first = find_whole_conversion(target, inputs[0], "dequantize");
  if (!first) return std::nullopt;
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (index > 0 && !node.op->moves(index)) continue;
    const std::optional<Conversion> conversion = find_whole_conversion(target, inputs[index], "dequantize");
    if (!conversion || conversion->each != first->each) return std::nullopt;
    inputs[index] = conversion->data;
  }
  if (pads) {
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    inputs[2] = first->zero;
  }
  graph::ValueIds results =
      only_reorders(*node.op) ? graph::ValueIds{add_before_table(match, inputs)} : target.add(node.op, inputs);
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = target.add("dequantize", {results[index], first->scale, first->zero});
    target.replace(node.outputs[index], results[index]);
  }
  return results[0];
}

/// Null unless the value comes from a node that can as well come after its `quantize`.
const graph::Node* movable_producer(const graph::Graph& graph, ValueId id) {
  const graph::Node* node = graph.producer(id);
  const bool can_wait = node != nullptr && (only_reorders(*node->op) || node->op->name() == "concat");
  return can_wait && graph[id].uses == 1 ? node : nullptr;
}

/// What the match's `quantize` makes of a value of the source graph.
ValueId quantized_early(const passes::Match& match, ValueId id, int steps_back) {
  graph::Rewriter& target = match.target();
  const graph::Node* node = steps_back < longest_way_back ? movable_producer(match.source(), id) : nullptr;
  if (node == nullptr)
    return target.add(match.node().op, {target.copy_of(id), match.copy("scale"), match.copy("zero")})[0];
  graph::ValueIds inputs = node->inputs;
  for (ValueId& input : inputs) input = quantized_early(match, input, steps_back + 1);
  return target.add(node->op, inputs)[0];
}

std::optional<ValueId> quantize_earlier(const passes::Match& match) {
  if (match["scale"].rank() > 0 || match["zero"].rank() > 0) return std::nullopt;
  if (movable_producer(match.source(), match.id("x")) == nullptr) return std::nullopt;
  return quantized_early(match, match.id("x"), 0);
}

}  // namespace

passes::Rule dequantize_later_rule() { return {"dequantize_later", passes::any(), dequantize_later, dequantizes}; }

passes::Rule quantize_earlier_rule() {
  using passes::constant;
  return {"quantize_earlier", passes::op("quantize", {passes::any("x"), constant("scale"), constant("zero")}),
          quantize_earlier};
}

}  // namespace serrate::backends::cpu
