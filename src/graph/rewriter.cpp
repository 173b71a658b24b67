#include "graph/budget.h"
#include "graph/builder.h"
#include "graph/control.h"

namespace serrate::graph {
namespace {

/// What a copy of a graph may fold: weights were folded when it was made, so only lengths can have become known.
constexpr int64_t most_refolded_bytes = int64_t{64} << 20;

int64_t count_steps(const Graph& graph) {
  int64_t steps = 0;
  for (const Node& node : graph.nodes) {
    steps += 1 + std::ssize(node.inputs);
    const auto* control = dynamic_cast<const Control*>(node.op.get());
    if (control == nullptr) continue;
    for (const Body& body : control->bodies()) steps += count_steps(body.graph);
  }
  return steps;
}

}  // namespace

Rewriter::Rewriter(const Graph& source, const std::vector<Type>& inputs, ShapeChains chains)
    : Builder(chains), source_(source), copies_(source.values.size(), omitted) {
  reserve(source);
  for (size_t index = 0; index < inputs.size(); ++index) {
    copies_[source.inputs[index].value] = input(source.inputs[index].name, inputs[index]);
  }
}

ValueId Rewriter::copy_of(ValueId original) {
  if (original == omitted) return omitted;
  if (copies_[original] == omitted) copies_[original] = constant(source_[original].constant());
  return copies_[original];
}

Graph Rewriter::run(FunctionRef<std::optional<ValueId>(const Node&)> replace) {
  const auto copy = [&](const Node& node) {
    // A replacement may count on its weights being folded.
    std::optional<ValueId> replacement;
    with_budget({}, [&] { replacement = replace(node); });
    ValueIds inputs(replacement ? 0 : node.inputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) inputs[index] = copy_of(node.inputs[index]);
    const ValueIds outputs = replacement ? ValueIds{*replacement} : add(node.op, std::move(inputs));
    for (size_t index = 0; index < outputs.size(); ++index) copies_[node.outputs[index]] = outputs[index];
  };
  with_budget({steps_to_allow(count_steps(source_)), most_refolded_bytes}, [&] {
    for (const Node& node : source_.nodes) {
      set_label(node.label);
      try {
        copy(node);
      } catch (...) {
        rethrow_at(node.label);
      }
    }
  });
  for (const ValueId id : source_.checked) rely_on_shape(copy_of(id));
  std::vector<Port> outputs;
  for (const Port& port : source_.outputs) outputs.push_back({port.name, copy_of(port.value)});
  return std::move(*this).finish(std::move(outputs));
}

Graph Rewriter::run() {
  return run([](const Node&) { return std::optional<ValueId>(); });
}

}  // namespace serrate::graph
