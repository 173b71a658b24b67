#include "backends/cpu/quantized/quantized.h"

#include <algorithm>
#include <array>

#include "backends/cpu/quantized/conversions.h"
#include "backends/cpu/quantized/quantized_layer.h"
#include "backends/layout_rule.h"

namespace serrate::backends::cpu {
namespace {

/// Switches off all of these rules.
constexpr std::string_view all_quantized_rules = "quantized";

bool has_work(const graph::Graph& graph, const passes::RuleNames& off) {
  const auto reads_bytes = [&](const graph::Node& node) {
    const std::string_view name = node.op->name();
    if (name == "integer_conv" || name == "integer_matmul" || as_quantized_layer(&node) != nullptr) return true;
    return name == "dequantize" && kernels::is_byte(graph[node.inputs[0]].dtype);
  };
  return !passes::is_off(off, all_quantized_rules) && std::ranges::any_of(graph.nodes, reads_bytes);
}

bool has_channels_first(const graph::Graph& /*graph*/, const graph::Node& node) {
  const QuantizedLayer* layer = as_quantized_layer(&node);
  return layer != nullptr && !layer->has_channels_last();
}

}  // namespace

void find_quantized_layers(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off) {
  for_each_graph(graph, [&](graph::Graph& part) {
    if (!has_work(part, off)) return;
    for (const passes::Rule& rule : {dequantize_later_rule(), quantized_layer_rule(weights)}) {
      const auto is_needed = [&](const graph::Node& node) { return rule.needs(part, node); };
      if (!passes::is_off(off, rule.name) && std::ranges::any_of(part.nodes, is_needed))
        passes::apply(rule, part, graph::ShapeChains::keep);
    }
  });
}

void fuse_conversions(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied) {
  if (!has_work(graph, off)) return;
  // Attention brings transposes of its own, which must get past the conversions to cancel with the file's.
  static const std::array rules = {passes::rounded_attention_rule(), quantize_earlier_rule(), table_rule(),
                                   dequantize_later_rule(),          layer_scale_rule(),      arithmetic_rule()};
  passes::apply_rules(rules, graph, off, applied);
}

void finish_quantized_layers(graph::Graph& graph, const passes::RuleNames& off, passes::Applied& applied) {
  if (passes::is_off(off, all_quantized_rules)) return;
  const bool convolves =
      std::ranges::any_of(graph.nodes, [&](const auto& node) { return has_channels_first(graph, node); });
  passes::apply_rules(std::array{requantize_rule(), round_trip_rule(), layout_rule(has_channels_first)}, graph, off,
                      applied);
  if (convolves) passes::apply_rules(passes::view_rules(), graph, off, applied);
}

}  // namespace serrate::backends::cpu
