#include "passes/fusion.h"

#include <algorithm>

#include "passes/rules/spectrum_phase.h"

namespace serrate::passes {
namespace {

std::vector<Rule> in_order(std::initializer_list<std::vector<Rule>> groups) {
  std::vector<Rule> rules;
  for (const std::vector<Rule>& group : groups) rules.insert(rules.end(), group.begin(), group.end());
  return rules;
}

}  // namespace

void apply_rules(std::span<const Rule> rules, Graph& graph, const RuleNames& off, Applied& applied) {
  for (const Rule& rule : rules) {
    const auto is_needed = [&](const graph::Node& node) { return rule.needs(graph, node); };
    if (is_off(off, rule.name)) continue;
    if (rule.needs != nullptr && std::none_of(graph.nodes.begin(), graph.nodes.end(), is_needed)) continue;
    if (const int count = apply(rule, graph, graph::ShapeChains::fold); count > 0)
      applied.emplace_back(rule.name, count);
  }
}

void fuse(Graph& graph, const RuleNames& off, Applied& applied) {
  static const std::vector<Rule> rules =
      in_order({scatter_rules(),
                activation_rules(),
                norm_rules(),
                {expansion_rule(), window_mask_rule(), rotary_rule(), softmax_view_rule(), attention_rule()},
                group_norm_rules(),
                {window_frames_rule(), spectrum_phase_rule()}});
  apply_rules(rules, graph, off, applied);
}

void fuse_layers(Graph& graph, const RuleNames& off, Applied& applied) {
  static const std::vector<Rule> rules =
      in_order({{affine_rule()}, view_rules(), {attention_layout_rule()}, linear_rules(), epilogue_rules()});
  apply_rules(rules, graph, off, applied);
}

bool is_elementwise(const ops::Operator& op, const ops::Inference& in, const graph::Type& out) {
  const std::vector<ops::Rows> ways = op.rows(in, out);
  return !ways.empty() && ways[0].broadcasts && ways[0].outputs == 0 && ways[0].inputs == Dims(in.size(), 0);
}

bool spans_last_axes(const graph::Type& row, const graph::Type& whole, size_t axes) {
  for (size_t from_end = 1; from_end <= std::max(axes, row.rank()); ++from_end) {
    const graph::Expr length = from_end <= row.rank() ? row.shape[row.rank() - from_end] : 1;
    if (length != (from_end <= axes ? whole.shape[whole.rank() - from_end] : 1)) return false;
  }
  return true;
}

std::vector<float> repeated(const graph::Value& constant, int64_t count) {
  const int64_t times = count / constant.count().constant();
  std::vector<float> values(count);
  for (int64_t k = 0; k < count; ++k) values[k] = reinterpret_cast<const float*>(constant.data)[k / times];
  return values;
}

std::optional<std::vector<float>> per_channel(const Graph& graph, const graph::Node& node, size_t input,
                                              int64_t channels, float fallback) {
  if (input >= node.inputs.size() || node.inputs[input] == graph::omitted) return std::vector(channels, fallback);
  const graph::Value& given = graph[node.inputs[input]];
  if (given.data == nullptr || given.dtype != DType::float32) return std::nullopt;
  return repeated(given, channels);
}

}  // namespace serrate::passes
