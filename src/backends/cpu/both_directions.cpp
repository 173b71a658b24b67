// The two directions of a recurrent layer share nothing, and the steps of each are often too short to share out to
// threads. So they become one node, which can give each direction a thread.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/lowering.h"
#include "base/parallel.h"
#include "kernels/sequences/recurrent.h"
#include "ops/chunk.h"

namespace serrate::backends::cpu {
namespace {

ops::Attributes marked(ops::Attributes attributes) {
  attributes.set("both_directions", 1);
  return attributes;
}

/// Its inputs and results are those of the forward direction, and then those of the other.
class BothDirections final : public ops::Operator {
 public:
  BothDirections(const graph::Node& forward, const graph::Node& backward)
      : Operator(forward.op->name(), marked(forward.op->attributes())),
        forward_(forward.op),
        backward_(backward.op),
        forward_inputs_(forward.inputs.size()) {}

  ops::Types infer(const ops::Inference& in) const override {
    std::vector<const ops::Operand*> operands(in.size());
    for (size_t index = 0; index < in.size(); ++index) operands[index] = in.has(index) ? &in[index] : nullptr;
    ops::Types types = forward_->infer(in.with(std::span(operands).first(forward_inputs_)));
    for (ops::Type& type : backward_->infer(in.with(std::span(operands).subspan(forward_inputs_)))) {
      types.push_back(std::move(type));
    }
    return types;
  }

  bool takes_offsets() const override { return forward_->takes_offsets(); }

  void evaluate(const ops::Call& call) const override {
    const Dims& gates = call[0].shape;
    const auto sequences = static_cast<int64_t>(ops::sample_count(call)) * gates[1];
    if (kernels::directions_suit_two_threads(gates[0], sequences, element_count(call[1].shape))) {
      return parallel_each(2, [&](int64_t direction, int /*worker*/) { evaluate_one(call, direction == 0); });
    }
    evaluate_one(call, true);
    evaluate_one(call, false);
  }

 private:
  void evaluate_one(const ops::Call& call, bool is_forward) const {
    const auto part = [&](auto all, size_t cut) { return is_forward ? all.first(cut) : all.subspan(cut); };
    const size_t forward_outputs = call.outputs.size() / 2;
    std::vector<ops::SampleOffsets> samples;
    if (!call.samples.empty()) {
      for (const auto offsets : {part(call.samples.first(call.inputs.size()), forward_inputs_),
                                 part(call.samples.subspan(call.inputs.size()), forward_outputs)}) {
        samples.insert(samples.end(), offsets.begin(), offsets.end());
      }
    }
    (is_forward ? forward_ : backward_)
        ->evaluate({part(call.inputs, forward_inputs_), part(call.outputs, forward_outputs), {}, nullptr, samples});
  }

  ops::OperatorPointer forward_;
  ops::OperatorPointer backward_;
  size_t forward_inputs_;
};

bool is_recurrent(const graph::Node& node) {
  const std::string_view name = node.op->name();
  return name.ends_with("lstm") || name == "gru" || name == "rnn";
}

void append(graph::ValueIds& to, const graph::ValueIds& more) { to.insert(to.end(), more.begin(), more.end()); }

}  // namespace

void join_directions(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied) {
  constexpr const char* rule = "both_directions";
  if (passes::is_off(off, rule)) return;
  int joined = 0;
  // A forward direction whose results nothing has read yet, so that it can wait for the other.
  graph::Node* waiting = nullptr;
  for (graph::Node& node : graph.nodes) {
    if (waiting != nullptr && std::ranges::find_first_of(node.inputs, waiting->outputs) != node.inputs.end()) {
      waiting = nullptr;
    }
    if (!is_recurrent(node)) continue;
    const bool is_second = node.op->attributes().flag("second");
    graph::Node* forward = std::exchange(waiting, is_second ? nullptr : &node);
    if (!is_second || forward == nullptr || forward->op->name() != node.op->name()) continue;
    forward->op = std::make_shared<const BothDirections>(*forward, node);
    append(forward->inputs, node.inputs);
    append(forward->outputs, node.outputs);
    forward->is_proven = forward->is_proven && node.is_proven;
    node = std::exchange(*forward, {});
    ++joined;
  }
  if (joined == 0) return;
  std::erase_if(graph.nodes, [](const graph::Node& node) { return node.op == nullptr; });
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const graph::ValueId id : graph.nodes[index].outputs) graph.values[id].producer = index;
  }
  applied.emplace_back(rule, joined);
}

}  // namespace serrate::backends::cpu
