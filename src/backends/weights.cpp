#include "backends/weights.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/fork_delay.h"
#include "graph/budget.h"
#include "graph/control.h"

namespace serrate::backends {
namespace {

/// The graph and all the bodies in it.
std::vector<const graph::Graph*> with_bodies(const graph::Graph& graph) {
  std::vector<const graph::Graph*> graphs = {&graph};
  for (size_t index = 0; index < graphs.size(); ++index) {
    for (const graph::Node& node : graphs[index]->nodes) {
      const graph::Control* control = as_control(node);
      if (control == nullptr) continue;
      for (const graph::Body& body : control->bodies()) graphs.push_back(&body.graph);
    }
  }
  return graphs;
}

bool has_quantized_weights(const graph::Graph* graph) {
  return std::ranges::any_of(graph->nodes, [&](const graph::Node& node) {
    if (node.inputs.empty() || node.inputs[0] == graph::omitted || !(*graph)[node.inputs[0]].is_constant())
      return false;
    const std::vector<const ops::Operand*> operands = graph->operands(node.inputs);
    ops::Findings ignored;
    return node.op->widens_weights(ops::Inference(operands, ignored));
  });
}

/// A constant that several of the graphs share counts once.
int64_t bytes_of_constants(std::span<const graph::Graph* const> graphs) {
  std::set<const std::byte*> seen;
  int64_t bytes = 0;
  for (const graph::Graph* part : graphs) {
    for (const graph::Value& value : part->values) {
      if (value.data != nullptr && seen.insert(value.data).second) bytes += value.constant().bytes();
    }
  }
  return bytes;
}

void copy_widened(graph::Graph& graph) {
  graph::Builder builder(graph::ShapeChains::keep);
  builder.widen_weights();
  graph::ValueIds inputs;
  for (const graph::Port& port : graph.inputs) inputs.push_back(builder.input(port.name, graph[port.value]));
  const graph::ValueIds results = builder.splice(graph, inputs);
  std::vector<graph::Port> outputs = graph.outputs;
  for (size_t index = 0; index < outputs.size(); ++index) outputs[index].value = results[index];
  graph = std::move(builder).finish(std::move(outputs));
}

}  // namespace

bool WeightCache::Entry::is_stale() const {
  return prepared.expired() || std::ranges::any_of(sources, [](const auto& source) { return source.expired(); });
}

Bytes WeightCache::find_or_make(std::span<const ops::Constant> sources, const std::string& settings,
                                FunctionRef<Bytes()> make) {
  std::string key = settings;
  for (const ops::Constant& source : sources) key += ";" + ops::constant_key(source);
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[key];
  Bytes prepared = entry.is_stale() ? nullptr : entry.prepared.lock();
  if (!prepared) {
    prepared = make();
    entry = {.prepared = prepared};
    for (const ops::Constant& source : sources) entry.sources.emplace_back(source.data);
  }
  return prepared;
}

void WeightCache::sweep() {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  std::erase_if(entries_, [](const auto& item) { return item.second.is_stale(); });
}

void for_each_graph(graph::Graph& graph, FunctionRef<void(graph::Graph&)> change) {
  for (graph::Node& node : graph.nodes) {
    const graph::Control* control = as_control(node);
    if (control == nullptr) continue;
    std::vector<graph::Body> bodies = control->bodies();
    for (graph::Body& body : bodies) for_each_graph(body.graph, change);
    node.op = control->with(std::move(bodies));
  }
  change(graph);
}

void replace_weights(graph::Graph& graph, graph::Node& node, const ops::Constant& weights) {
  if (--graph.values[node.inputs[1]].uses > 0) {
    node.inputs[1] = static_cast<graph::ValueId>(graph.values.size());
    graph.values.emplace_back();
  }
  graph::Value& value = graph.values[node.inputs[1]] = {};
  static_cast<ops::Type&>(value) = {weights.dtype, ops::to_lengths(weights.shape), weights.device};
  value.memory = weights.data;
  value.uses = 1;
}

void widen_quantized_weights(graph::Graph& graph) {
  const std::vector<const graph::Graph*> graphs = with_bodies(graph);
  if (std::ranges::none_of(graphs, has_quantized_weights)) return;
  graph::with_budget({.bytes = graph::bytes_to_allow(bytes_of_constants(graphs))},
                     [&] { for_each_graph(graph, [](graph::Graph& part) { copy_widened(part); }); });
}

}  // namespace serrate::backends
