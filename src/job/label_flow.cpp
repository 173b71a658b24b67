#include "job/label_flow.h"

#include <algorithm>
#include <span>

#include "base/types.h"
#include "graph/builder.h"
#include "graph/control.h"

namespace serrate::job {
namespace {

using graph::ValueId;
using ops::Labels;

/// The narrower integers may be quantised scores.
bool is_type_of_labels(DType dtype) { return dtype == DType::boolean || dtype == DType::int64; }

/// What the results of a node need in order to be labels, given that of each earlier value.
std::optional<Names> needs_of(const graph::Node& node, const std::vector<std::optional<Names>>& needs) {
  if (node.op->labels() == Labels::mixes) return std::nullopt;
  Names all_needs;
  if (node.op->labels() == Labels::makes) return all_needs;
  const bool only_moves = node.op->moves(0) || node.op->moves(1);
  for (size_t input = 0; input < node.inputs.size(); ++input) {
    const ValueId id = node.inputs[input];
    if (id == graph::omitted || (only_moves && !node.op->moves(input))) continue;
    if (!needs[id]) return std::nullopt;
    all_needs.insert(needs[id]->begin(), needs[id]->end());
  }
  return all_needs;
}

/// Marks the values that are labels for any input, and that such values alone connect to one of the outputs.
std::vector<bool> labels_behind(const graph::Graph& graph, const graph::ValueIds& outputs) {
  const std::vector<std::optional<Names>> needs = trace_labels(graph);
  std::vector<bool> marked(needs.size());
  const auto mark = [&](ValueId id) {
    if (id != graph::omitted) marked[id] = needs[id] && needs[id]->empty();
  };
  std::for_each(outputs.begin(), outputs.end(), mark);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::none_of(node->outputs.begin(), node->outputs.end(), [&](ValueId id) { return marked[id]; })) continue;
    std::for_each(node->inputs.begin(), node->inputs.end(), mark);
  }
  return marked;
}

/// Checks the scores that become labels on their way to these outputs, here and in the bodies of Ifs and Loops.
void add_nan_checks(graph::Graph& graph, const graph::ValueIds& outputs) {
  const std::vector<bool> labels = labels_behind(graph, outputs);
  for (graph::Node& node : graph.nodes) {
    const auto* control = dynamic_cast<const graph::Control*>(node.op.get());
    if (control == nullptr || std::ranges::none_of(node.outputs, [&](ValueId id) { return labels[id]; })) continue;
    std::vector<graph::Body> bodies = control->bodies();
    for (graph::Body& body : bodies) {
      if (!body.error.empty()) continue;
      // The node's results are the body's last ones: a loop's body first says whether to go on.
      const auto ports = std::span(body.graph.outputs).last(node.outputs.size());
      graph::ValueIds results;
      for (size_t index = 0; index < ports.size(); ++index) {
        if (labels[node.outputs[index]]) results.push_back(ports[index].value);
      }
      add_nan_checks(body.graph, results);
    }
    node.op = control->with(std::move(bodies));
  }
  const auto scores_of = [&](const graph::Node& node) {
    graph::ValueIds scores;
    if (node.op->labels() != Labels::makes || !labels[node.outputs.back()]) return scores;
    for (const ValueId id : node.inputs) {
      if (id != graph::omitted && is_float(graph[id].dtype) && !labels[id]) scores.push_back(id);
    }
    return scores;
  };
  if (std::all_of(graph.nodes.begin(), graph.nodes.end(), [&](const auto& node) { return scores_of(node).empty(); })) {
    return;
  }
  const ops::OperatorPointer check =
      ops::make("refuse_nan",
                {{"message", std::string("its scores hold NaN, which has no label; --allow-nan labels them anyway")}});
  graph::Rewriter rewriter(graph, graph.input_types(), graph::ShapeChains::keep);
  graph = rewriter.run([&](const graph::Node& node) {
    for (const ValueId id : scores_of(node)) rewriter.rely_on_shape(rewriter.add(check, {rewriter.copy_of(id)})[0]);
    return std::optional<ValueId>();
  });
}

}  // namespace

std::vector<std::optional<Names>> trace_labels(const graph::Graph& graph) {
  std::vector<std::optional<Names>> needs(graph.values.size(), Names());
  for (const graph::Port& port : graph.inputs) {
    if (!is_type_of_labels(graph[port.value].dtype)) needs[port.value] = Names{port.name};
  }
  for (const graph::Node& node : graph.nodes) {
    const std::optional<Names> found = needs_of(node, needs);
    for (const ValueId id : node.outputs) {
      // Of a top-k, the indices are labels and the values are not.
      const bool is_score = node.outputs.size() > 1 && node.op->labels() == Labels::makes;
      if (!is_type_of_labels(graph[id].dtype)) needs[id] = is_score ? std::nullopt : found;
    }
  }
  return needs;
}

Names inputs_read_as_labels(const graph::Graph& graph) {
  std::vector<int> casts(graph.values.size());
  for (const graph::Node& node : graph.nodes) {
    if (node.op->labels() != Labels::makes || node.inputs.size() != 1) continue;
    const graph::Value& result = graph[node.outputs[0]];
    if (!is_float(result.dtype) && result.shape == graph[node.inputs[0]].shape) ++casts[node.inputs[0]];
  }
  Names names;
  for (const graph::Port& port : graph.inputs) {
    if (casts[port.value] > 0 && casts[port.value] == graph[port.value].uses) names.insert(port.name);
  }
  return names;
}

void refuse_nan_scores(graph::Graph& graph, const std::vector<std::string>& outputs) {
  graph::ValueIds chosen;
  for (const graph::Port& port : graph.outputs) {
    if (outputs.empty() || std::ranges::find(outputs, port.name) != outputs.end()) chosen.push_back(port.value);
  }
  add_nan_checks(graph, chosen);
}

}  // namespace serrate::job
