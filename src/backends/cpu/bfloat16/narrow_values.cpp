// Chooses the values that are held in 16 bits.

#include <algorithm>
#include <numeric>

#include "backends/cpu/bfloat16/bfloat16.h"

namespace serrate::backends::cpu {
namespace {

using graph::Node;
using graph::ValueId;

/// An operator whose kernel writes whichever type it is given, with a result in bfloat16.
class WithNarrowResult final : public ops::Operator {
 public:
  explicit WithNarrowResult(ops::OperatorPointer wide)
      : Operator(wide->name(), wide->attributes()), wide_(std::move(wide)) {}

  ops::Types infer(const ops::Inference& in) const override {
    ops::Types types = wide_->infer(in);
    types[0].dtype = DType::bfloat16;
    return types;
  }
  void evaluate(const ops::Call& call) const override { wide_->evaluate(call); }
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    return wide_->rows(in, out);
  }
  bool takes_offsets() const override { return wide_->takes_offsets(); }

 private:
  ops::OperatorPointer wide_;
};

bool can_round_result(const Node& node) { return multiplies_in_bfloat16(node) || node.op->name() == "fused_norm"; }

/// Its factors, and the residual of a convolution, which is as large as the data and costs as much to move. That of a
/// linear layer costs little beside the product, and in a transformer sums up all layers.
bool takes_narrow(const Node& node, size_t input) {
  return multiplies_in_bfloat16(node) && input < (node.op->name() == "linear" ? 1 : 3);
}

/// Whether the results are runs of this input's elements, which take no longer to move in 16 bits.
bool passes_on(const Node& node, size_t input) {
  const std::string_view name = node.op->name();
  if (name == "concat") return true;
  if (input > 0) return false;
  if (name == "transpose") {
    const Dims order = node.op->attributes().integers("perm", {});
    return !order.empty() && order.back() + 1 == std::ssize(order);
  }
  return name == "view" || name == "reshape" || name == "slice" || name == "split";
}

/// Joins the values that must have one type, because nodes only move the elements of some into the others.
class TypeGroups {
 public:
  explicit TypeGroups(const graph::Graph& graph) : leaders_(graph.values.size()) {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (const Node& node : graph.nodes) {
      for (size_t input = 0; input < node.inputs.size(); ++input) {
        if (node.inputs[input] == graph::omitted || !passes_on(node, input)) continue;
        for (const ValueId id : node.outputs) leaders_[of(id)] = of(node.inputs[input]);
      }
    }
  }

  /// One member stands for a group.
  ValueId of(ValueId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

 private:
  graph::ValueIds leaders_;
};

}  // namespace

void narrow_values(graph::Graph& graph) {
  TypeGroups groups(graph);
  std::vector<bool> stays_wide(graph.values.size());
  const auto count = static_cast<ValueId>(graph.values.size());
  for (ValueId id = 0; id < count; ++id) {
    const Node* producer = graph.producer(id);
    if (producer == nullptr || !(can_round_result(*producer) || passes_on(*producer, 0))) {
      stays_wide[groups.of(id)] = true;
    }
  }
  for (const graph::Port& output : graph.outputs) stays_wide[groups.of(output.value)] = true;
  for (const Node& node : graph.nodes) {
    for (size_t input = 0; input < node.inputs.size() && !node.op->reads_only_shape(); ++input) {
      const ValueId id = node.inputs[input];
      if (id != graph::omitted && !passes_on(node, input) && !takes_narrow(node, input))
        stays_wide[groups.of(id)] = true;
    }
  }

  for (ValueId id = 0; id < count; ++id) {
    if (stays_wide[groups.of(id)]) continue;
    graph.values[id].dtype = DType::bfloat16;
    Node& producer = graph.nodes[graph[id].producer];
    if (can_round_result(producer)) producer.op = std::make_shared<const WithNarrowResult>(producer.op);
  }
}

}  // namespace serrate::backends::cpu
