#include "passes/sizing.h"

#include <algorithm>

#include "base/fork_delay.h"
#include "graph/control.h"
#include "graph/folding.h"

namespace serrate::passes {
namespace {

using graph::ValueId;
using graph::ValueIds;

bool is_small(const ops::Type& type) {
  const std::optional<Dims> shape = ops::to_numbers(type.shape);
  return shape && element_count(*shape) <= int64_t{2} * max_rank;
}

class Sizer {
 public:
  SizedGraph run(const graph::Graph& imported, std::span<const ops::Constant> inputs) && {
    ValueIds ids;
    for (size_t index = 0; index < inputs.size(); ++index) {
      ids.push_back(add_value({inputs[index].dtype, ops::to_lengths(inputs[index].shape)}));
      if (may_hold_lengths(inputs[index].shape)) set_data(ids.back(), inputs[index].data);
      graph_.inputs.push_back({imported.inputs[index].name, ids.back()});
    }
    const ValueIds outputs = add_graph(imported, ids);
    for (size_t index = 0; index < outputs.size(); ++index) {
      graph_.outputs.push_back({imported.outputs[index].name, outputs[index]});
    }
    return {std::move(graph_), failure_};
  }

 private:
  ValueId add_value(const ops::Type& type) {
    static_cast<ops::Type&>(graph_.values.emplace_back()) = type;
    return static_cast<ValueId>(graph_.values.size()) - 1;
  }

  void set_data(ValueId id, const Bytes& data) {
    graph_.values[id].memory = data;
    if (graph_.values[id].device == ops::Device::host) graph_.values[id].data = data.get();
  }

  ValueIds add_graph(const graph::Graph& source, std::span<const ValueId> inputs) {
    ValueIds copies(source.values.size(), graph::omitted);
    for (size_t index = 0; index < source.inputs.size(); ++index) copies[source.inputs[index].value] = inputs[index];
    const auto copy_of = [&](ValueId id) {
      if (id != graph::omitted && copies[id] == graph::omitted) {
        set_data(copies[id] = add_value(source[id]), source[id].memory);
      }
      return id == graph::omitted ? id : copies[id];
    };
    for (const graph::Node& node : source.nodes) {
      ValueIds operands(node.inputs.size());
      std::transform(node.inputs.begin(), node.inputs.end(), operands.begin(), copy_of);
      std::optional<ValueIds> results = add_taken_branch(node, operands);
      if (!results) results = add_node(source, node, std::move(operands));
      for (size_t index = 0; index < node.outputs.size(); ++index) copies[node.outputs[index]] = (*results)[index];
    }
    ValueIds outputs;
    for (const graph::Port& port : source.outputs) outputs.push_back(copy_of(port.value));
    return outputs;
  }

  std::optional<ValueIds> add_taken_branch(const graph::Node& node, std::span<const ValueId> inputs) {
    const auto* control = dynamic_cast<const graph::Control*>(node.op.get());
    const std::optional<size_t> chosen = control != nullptr ? control->chosen_body(graph_[inputs[0]]) : std::nullopt;
    if (!chosen) return std::nullopt;
    const graph::Body& taken = control->bodies()[*chosen];
    if (!taken.error.empty()) return std::nullopt;
    return add_graph(taken.graph, *chosen == 0 ? inputs.subspan(1) : inputs.last(taken.graph.inputs.size()));
  }

  static std::optional<std::vector<ops::Constant>> fold(const ops::Operator& op, const ops::Inference& in,
                                                        const ops::Types& types) {
    if (!std::all_of(types.begin(), types.end(), is_small)) return std::nullopt;
    if (!op.reads_only_shape()) return graph::fold_constants(op, in, types);
    const std::optional<Dims> lengths = ops::to_numbers(*op.contents(in, types[0]));
    return lengths ? std::optional(std::vector{ops::Constant::integers(*lengths)}) : std::nullopt;
  }

  ValueIds add_node(const graph::Graph& source, const graph::Node& original, ValueIds inputs) {
    const std::vector<const ops::Operand*> operands = graph_.operands(inputs);
    const ops::Inference in(operands, findings_);
    ops::Types types;
    std::optional<std::vector<ops::Constant>> constants;
    try {
      try {
        types = original.op->infer(in);
        constants = fold(*original.op, in, types);
      } catch (...) {
        graph::rethrow_at_node(original.label);
      }
    } catch (const graph::NodeError& error) {
      if (!failure_) failure_ = error;
      types.clear();
      for (const ValueId id : original.outputs)
        types.push_back({source[id].dtype, in.unknown_shape(source[id].rank())});
    }
    graph::Node node{original.op, std::move(inputs), {}, original.label};
    for (size_t index = 0; index < types.size(); ++index) {
      node.outputs.push_back(add_value(types[index]));
      graph_.values.back().producer = static_cast<int>(graph_.nodes.size());
      if (constants) set_data(node.outputs.back(), (*constants)[index].data);
    }
    return graph_.nodes.emplace_back(std::move(node)).outputs;
  }

  graph::Graph graph_;
  ops::Findings findings_;
  std::optional<graph::NodeError> failure_;
};

}  // namespace

SizedGraph size_graph(const graph::Graph& imported, std::span<const ops::Constant> inputs) {
  const ForkDelay delay;
  return Sizer().run(imported, inputs);
}

bool may_hold_lengths(std::span<const int64_t> shape) { return shape.size() <= 1 && element_count(shape) <= 16; }

}  // namespace serrate::passes
