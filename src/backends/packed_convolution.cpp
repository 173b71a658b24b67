#include "backends/packed_convolution.h"

#include <algorithm>

#include "passes/fusion.h"

namespace serrate::backends {
namespace {

bool is_transposed(const graph::Graph& graph, const graph::Node& node) {
  return passes::made_by(graph, node.outputs[0], "conv_transpose") != nullptr;
}

}  // namespace

PackedConvolution::PackedConvolution(const ops::Attributes& attributes)
    : Layer("packed_conv", attributes), convolving_(attributes.flag("transposed"), attributes) {}

ops::Types PackedConvolution::infer(const ops::Inference& in) const {
  return with_residual(in, channels_last(convolving_.result_shape(in, channels_first(in[0].shape), in[1].shape)));
}

// A pointwise convolution treats each pixel as a row, so images of any sizes run packed. For any other convolution a
// row is a whole image.
std::vector<ops::Rows> PackedConvolution::rows(const ops::Inference& in, const ops::Type& out) const {
  const int64_t inner = is_pointwise(in[1]) ? 1 : std::ssize(out.shape) - 1;
  return {{{inner, ops::Rows::whole, inner}, inner}};
}

bool is_pointwise_convolution(const ops::Attributes& attributes, const ops::Type& weights) {
  const auto are_all = [&](std::string_view name, int64_t wanted) {
    return std::ranges::all_of(attributes.integers(name, {}), [&](int64_t value) { return value == wanted; });
  };
  return symbolic::product(std::span(weights.shape).subspan(2)) == 1 && are_all("strides", 1) && are_all("pads", 0) &&
         !attributes.flag("transposed");
}

kernels::Convolution PackedConvolution::describe(const Dims& x, const Dims& weights) const {
  return convolving_.describe(channels_first(x), weights);
}

bool is_convolution(const graph::Graph& graph, const graph::Node& node) {
  return passes::made_by(graph, node.outputs[0], "conv") != nullptr || is_transposed(graph, node);
}

kernels::Convolution convolution_shape(const graph::Graph& graph, const graph::Node& node) {
  return ops::Convolving(is_transposed(graph, node), node.op->attributes())
      .describe(*ops::to_numbers(graph[node.inputs[1]].shape));
}

ops::Attributes convolution_attributes(const passes::Match& match) {
  const int64_t channels = match.source()[match.root()].shape[1].constant();
  const auto bias = passes::per_channel(match.source(), match.node(), 2, channels, 0);
  ops::Attributes attributes = ops::with_epilogue(
      match.node().op->attributes(), {std::vector(channels, 1.0F), bias.value_or(std::vector(channels, 0.0F))});
  if (is_transposed(match.source(), match.node())) attributes.set("transposed", 1);
  return attributes;
}

}  // namespace serrate::backends
