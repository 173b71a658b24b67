// The layers that multiply in bfloat16, and which those are.

#include <fmt/core.h>

#include <array>

#include "backends/cpu/bfloat16/bfloat16.h"
#include "backends/cpu/int8/surroundings.h"
#include "backends/packed_convolution.h"
#include "kernels/bfloat16/filters.h"

namespace serrate::backends::cpu {
namespace {

/// So few numbers are seldom features, but coordinates or a scan's own values, which need their digits. And there would
/// be little to gain.
constexpr int64_t least_channels = 8;

kernels::MixedData mixed_data(const ops::Call& call) {
  return {call.out(), call[0], call.has(2) ? call[2] : kernels::FloatArray()};
}

ops::Attributes with_precision(ops::Attributes attributes, DType precision) {
  attributes.set("precision", precision);
  return attributes;
}

void mark_precision(graph::Node& node, DType precision) {
  node.op = ops::make(node.op->name(), with_precision(node.op->attributes(), precision));
}

/// Its weights are the handle of a `kernels::BFloat16Matrix`.
class BFloat16Linear final : public ops::Layer {
 public:
  explicit BFloat16Linear(ops::OperatorPointer neutral)
      : Layer("linear", neutral->attributes()), neutral_(std::move(neutral)) {}

  ops::Types infer(const ops::Inference& in) const override { return neutral_->infer(in); }
  void evaluate(const ops::Call& call) const override {
    call[1].as<const kernels::BFloat16Matrix>()->multiply(mixed_data(call),
                                                          element_count(call[0].shape) / call[1].shape[0], epilogue());
  }
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    return neutral_->rows(in, out);
  }

 private:
  ops::OperatorPointer neutral_;
};

/// Its weights are the handle of `kernels::BFloat16Filters`.
class BFloat16Convolution final : public PackedConvolution {
 public:
  explicit BFloat16Convolution(const ops::Attributes& attributes) : PackedConvolution(attributes) {}

  ops::OperatorPointer with(ops::Attributes attributes) const override {
    return std::make_shared<const BFloat16Convolution>(attributes);
  }
  void evaluate(const ops::Call& call) const override {
    call[1].as<const kernels::BFloat16Filters>()->convolve(describe(call[0].shape, call[1].shape), mixed_data(call),
                                                           epilogue());
  }
};

}  // namespace

void mark_delicate_convolutions(graph::Graph& graph) {
  const std::vector<std::string_view> magnifiers = find_magnifiers(graph);
  for (graph::Node& node : graph.nodes) {
    if (is_convolution(graph, node) && !magnifiers[node.outputs[0]].empty()) mark_precision(node, DType::float32);
  }
}

void prepare_bfloat16_weights(graph::Graph& graph, WeightCache& weights) {
  const std::vector<std::string_view> magnifiers = find_magnifiers(graph);
  for (graph::Node& node : graph.nodes) {
    if (node.op->name() != "linear" || graph[node.inputs[1]].data == nullptr) continue;
    const std::array sources = {graph[node.inputs[1]].constant()};
    if (!magnifiers[node.outputs[0]].empty() || sources[0].shape[0] < least_channels) continue;
    replace_weights(graph, node,
                    weights.prepare(sources, "bfloat16", [&] { return kernels::BFloat16Matrix(sources[0].block()); }));
    mark_precision(node, DType::bfloat16);
  }
}

std::optional<graph::ValueId> add_bfloat16_convolution(const passes::Match& match, graph::ValueId x,
                                                       WeightCache& weights) {
  const graph::Node& node = match.node();
  const kernels::Convolution shape = convolution_shape(match.source(), node);
  if (node.op->attributes().has("precision") || shape.in_channels < least_channels ||
      !kernels::BFloat16Filters::suit(shape)) {
    return std::nullopt;
  }
  const std::array sources = {match.source()[node.inputs[1]].constant()};
  const ops::Constant filters =
      weights.prepare(sources, fmt::format("bfloat16 {} {}", node.op->name(), node.op->attributes().key()),
                      [&] { return kernels::BFloat16Filters(shape, sources[0].data); });
  const auto op =
      std::make_shared<const BFloat16Convolution>(with_precision(convolution_attributes(match), DType::bfloat16));
  return match.target().add(op, {x, match.target().constant(filters)})[0];
}

void use_bfloat16_attention(graph::Graph& graph) {
  // Our tile is slower than float32 there, and oneDNN would compile a product for each length.
  if (kernels::bfloat16_products() == kernels::BFloat16Products::matrices) return;
  for (graph::Node& node : graph.nodes) {
    if (node.op->name() == "attention") mark_precision(node, DType::bfloat16);
  }
}

void lower_bfloat16_layers(graph::Graph& graph) {
  use_bfloat16_attention(graph);
  for (graph::Node& node : graph.nodes) {
    if (node.op->name() == "linear" && multiplies_in_bfloat16(node)) {
      node.op = std::make_shared<const BFloat16Linear>(node.op);
    }
  }
  narrow_values(graph);
}

}  // namespace serrate::backends::cpu
