// Convolutions and norms with constant float32 weights become layers, into which later rules fuse what follows.

#include <algorithm>

#include "kernels/convolution/narrow_convolution.h"
#include "ops/layers.h"
#include "ops/shape_rules/convolving.h"
#include "passes/fusion.h"
#include "passes/rules/layers.h"

namespace serrate::passes {
namespace {

bool is_float_constant(const graph::Value& value) { return value.is_constant() && value.dtype == DType::float32; }

bool is_convolution(const graph::Node& node) {
  return node.op->name() == "conv" || node.op->name() == "conv_transpose";
}

/// A node's optional input for each channel, unless it is only known at run time.
std::optional<std::vector<float>> per_channel(const Graph& graph, const graph::Node& node, size_t index,
                                              int64_t channels, float fallback) {
  if (index >= node.inputs.size() || node.inputs[index] == graph::omitted) return std::vector(channels, fallback);
  const graph::Value& given = graph[node.inputs[index]];
  return is_float_constant(given) ? std::optional(repeated(given, channels)) : std::nullopt;
}

std::optional<ValueId> make_narrow(const Match& match) {
  const std::optional<ops::Attributes> layer = as_layer(match.source(), *match.source().producer(match.root()));
  if (!layer || !kernels::is_narrow(ops::find_prepared<ops::PackedFilters>(*layer, "filters")->filters.shape())) {
    return std::nullopt;
  }
  return match.target().add("narrow_conv", {match.copy("x")}, *layer);
}

/// PyTorch writes a group norm as an instance norm of the data seen as (batch, groups, the rest).
std::optional<ValueId> regroup(const Match& match) {
  const graph::Lengths& shape = match.source()[match.root()].shape;
  const graph::Lengths& grouped = match["norm"].shape;
  if (shape.size() < 2 || shape != match["x"].shape || grouped[0] != shape[0]) return std::nullopt;
  const int64_t groups = grouped[1].known().value_or(0);
  if (groups == 0 || shape[1].known().value_or(0) < groups || shape[1].constant() % groups != 0) return std::nullopt;
  ops::Attributes attributes = match.attributes("norm");
  if (attributes.has("num_groups")) return std::nullopt;
  attributes.set("num_groups", groups);
  attributes.set("per_group", 1);
  return match.target().add("group_norm", {match.copy("x"), match.copy("scale"), match.copy("shift")}, attributes);
}

std::optional<ValueId> make_fused_norm(const Match& match) {
  const graph::Node& node = *match.source().producer(match.root());
  const int64_t channels = match["x"].shape[1].known().value_or(0);
  // A norm without weights vouches for no number of channels, and a file can declare any.
  if (match["x"].dtype != DType::float32 || channels == 0 || channels > (1 << 20)) return std::nullopt;
  const auto scale = per_channel(match.source(), node, 1, channels, 1);
  const auto shift = per_channel(match.source(), node, 2, channels, 0);
  if (!scale || !shift) return std::nullopt;
  ops::Attributes attributes = ops::with_finish(node.op->attributes(), {*scale, *shift});
  attributes.erase("per_group");
  return match.target().add("fused_norm", {match.copy("x")}, attributes);
}

}  // namespace

std::vector<float> repeated(const graph::Value& constant, int64_t count) {
  const int64_t times = count / constant.count().constant();
  std::vector<float> values(count);
  for (int64_t k = 0; k < count; ++k) values[k] = reinterpret_cast<const float*>(constant.data)[k / times];
  return values;
}

std::optional<ops::Attributes> as_layer(const Graph& graph, const graph::Node& node) {
  if (!is_convolution(node) || !node.op->attributes().has("filters")) return std::nullopt;
  const int64_t channels = graph[node.outputs[0]].shape[1].constant();
  const auto bias = per_channel(graph, node, 2, channels, 0);
  if (!bias) return std::nullopt;
  return ops::with_finish(node.op->attributes(), {std::vector(channels, 1.0F), *bias});
}

void pack_filters(Graph& graph, const RuleNames& off) {
  if (is_off(off, "filters")) return;
  std::map<std::pair<ValueId, std::string>, std::shared_ptr<const ops::Opaque>> packed;
  for (graph::Node& node : graph.nodes) {
    if (!is_convolution(node) || !is_float_constant(graph[node.inputs[1]])) continue;
    const ops::Constant weights = graph[node.inputs[1]].constant();
    ops::Attributes attributes = node.op->attributes();
    const auto shape = ops::Convolving(node.op->name() != "conv", attributes).describe(weights.shape);
    if (!kernels::Filters::suit(shape)) continue;
    auto& filters = packed[{node.inputs[1], std::string(node.op->name()) + attributes.key()}];
    if (!filters) filters = std::make_shared<ops::PackedFilters>(shape, weights);
    attributes.set("filters", filters);
    node.op = ops::make(node.op->name(), std::move(attributes));
  }
}

std::vector<Rule> layer_rules() {
  const Pattern grouped = op("group_norm", {through("view", {any("x")}), any("scale"), any("shift")}).as("norm");
  return {
      {"group_norm", op("view", {grouped}), regroup},
      {"fused_norm", op("group_norm", {any("x"), any(), any()}), make_fused_norm},
      {"narrow_conv", op("conv", {any("x"), any(), any()}), make_narrow},
  };
}

}  // namespace serrate::passes
