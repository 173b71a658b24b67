#include "backends/cuda/operators/chains.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>

#include "base/types.h"

namespace serrate::backends::cuda {
namespace {

using graph::Node;
using graph::ValueId;

/// A longer chain would run short of registers. It has at most twice as many inputs.
constexpr int most_steps = 6;

/// It has its members' rules, and can run on the host too, where a mask may be wanted.
class Chain final : public ops::Operator {
 public:
  Chain(Formula steps, const std::string& text) : Operator(chain_name, {{"steps", text}}), formula(std::move(steps)) {}

  ops::Types infer(const ops::Inference& in) const override {
    std::deque<ops::Operand> results;
    std::vector<const ops::Operand*> operands;
    for (const Formula::Step& step : formula.steps) {
      operands.clear();
      for (const int operand : step.operands) operands.push_back(operand >= 0 ? &in[operand] : &results[~operand]);
      results.push_back({step.op->infer(in.with(operands))[0]});
    }
    return {{results.back().dtype, results.back().shape}};
  }

  /// Every step has the shape of the result.
  void evaluate(const ops::Call& call) const override {
    std::vector<ops::Constant> results;
    for (const Formula::Step& step : formula.steps) {
      std::vector<Strided> operands;
      for (const int operand : step.operands)
        operands.push_back(operand >= 0 ? call[operand] : results[~operand].block());
      const Strided out = &step == &formula.steps.back()
                              ? call.out()
                              : results.emplace_back(ops::Constant::empty(step.result, call.out().shape)).block();
      step.op->evaluate({operands, {&out, 1}, call.symbols});
    }
  }

  /// Elementwise operators share one packing rule, which takes any number of inputs.
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    static const ops::OperatorPointer sum = ops::make("add");
    return sum->rows(in, out);
  }

  const Formula formula;
};

/// Whether the node may be a step. One that can throw keeps its own label, and a view costs nothing as it is.
bool can_join(const graph::Graph& graph, const Node& node) {
  const bool is_division = node.op->name() == "div" && !is_float(graph[node.outputs[0]].dtype);
  return has_function(*node.op) && !is_division && node.op->name() != "whole_numbers" &&
         !graph[node.outputs[0]].contents;
}

/// For each node, whether it becomes a step of the chain of its one reader.
std::vector<bool> find_inner_nodes(const graph::Graph& graph) {
  std::vector<bool> is_inner(graph.nodes.size());
  std::vector<int> steps(graph.nodes.size(), 1);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!can_join(graph, node)) continue;
    for (const ValueId id : node.inputs) {
      const Node* producer = graph.producer(id);
      if (producer == nullptr || !producer->is_proven || !can_join(graph, *producer) || graph[id].uses != 1) continue;
      const int inner = graph[id].producer;
      if (graph[id].shape != graph[node.outputs[0]].shape || steps[index] + steps[inner] > most_steps) continue;
      steps[index] += steps[inner];
      is_inner[inner] = true;
    }
  }
  return is_inner;
}

struct Joined {
  Formula formula;
  graph::ValueIds inputs;
  /// As in "sigmoid(0) mul(0, a)": inputs have numbers, and steps letters. Equal chains have equal texts.
  std::string text;
};

/// Adds the steps that give the node's result, and returns the operand that stands for it.
int add_steps(const graph::Graph& graph, const Node& node, const std::vector<bool>& is_inner, Joined& joined) {
  Formula::Step step{node.op, {}, graph[node.outputs[0]].dtype};
  std::vector<std::string> names;
  for (const ValueId id : node.inputs) {
    if (graph[id].producer >= 0 && is_inner[graph[id].producer]) {
      step.operands.push_back(add_steps(graph, *graph.producer(id), is_inner, joined));
      names.emplace_back(1, static_cast<char>('a' + ~step.operands.back()));
      continue;
    }
    step.operands.push_back(static_cast<int>(std::ranges::find(joined.inputs, id) - joined.inputs.begin()));
    if (step.operands.back() == std::ssize(joined.inputs)) joined.inputs.push_back(id);
    names.push_back(std::to_string(step.operands.back()));
  }
  if (const std::string settings = node.op->attributes().text(); !settings.empty()) names.push_back(settings);
  joined.text += fmt::format("{}{}({})", joined.text.empty() ? "" : " ", node.op->name(), fmt::join(names, ", "));
  joined.formula.steps.push_back(std::move(step));
  return ~static_cast<int>(joined.formula.steps.size() - 1);
}

}  // namespace

Formula formula_of(const graph::Graph& graph, const Node& node) {
  if (const auto* chain = dynamic_cast<const Chain*>(node.op.get())) return chain->formula;
  Formula::Step step{node.op, {}, graph[node.outputs[0]].dtype};
  while (step.operands.size() < node.inputs.size()) step.operands.push_back(static_cast<int>(step.operands.size()));
  return {{step}};
}

void fuse_elementwise(graph::Graph& graph, passes::Applied& applied) {
  const std::vector<bool> is_inner = find_inner_nodes(graph);
  if (std::ranges::find(is_inner, true) == is_inner.end()) return;
  int count = 0;
  graph::Rewriter target(graph, graph.input_types(), graph::ShapeChains::fold);
  graph::Graph rewritten = target.run([&](const Node& node) -> std::optional<ValueId> {
    if (is_inner[graph[node.outputs[0]].producer] || !can_join(graph, node)) return std::nullopt;
    Joined joined;
    add_steps(graph, node, is_inner, joined);
    if (joined.formula.steps.size() == 1) return std::nullopt;
    ++count;
    for (ValueId& id : joined.inputs) id = target.copy_of(id);
    return target.add(std::make_shared<const Chain>(std::move(joined.formula), joined.text), joined.inputs)[0];
  });
  graph = std::move(rewritten);
  applied.emplace_back(chain_name, count);
}

}  // namespace serrate::backends::cuda
