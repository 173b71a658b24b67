// The CPU's own float32 convolutions, and the rules that choose them. Inputs: the data, the weights, and optionally a
// residual. The bias is in the epilogue.

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/bfloat16/bfloat16.h"
#include "backends/cpu/lowering.h"
#include "backends/layout_rule.h"
#include "backends/packed_convolution.h"
#include "base/fail.h"
#include "kernels/convolution/filters.h"
#include "kernels/convolution/narrow_convolution.h"
#include "ops/layer.h"
#include "ops/shape_rules/convolving.h"
#include "passes/fusion.h"

namespace serrate::backends::cpu {
namespace {

/// Its weights are the handle of `kernels::Filters`.
class ChannelsLastConvolution final : public PackedConvolution {
 public:
  explicit ChannelsLastConvolution(const ops::Attributes& attributes) : PackedConvolution(attributes) {}

  ops::OperatorPointer with(ops::Attributes attributes) const override {
    return std::make_shared<const ChannelsLastConvolution>(attributes);
  }

  void evaluate(const ops::Call& call) const override {
    call[1].as<const kernels::Filters>()->convolve(describe(call[0].shape, call[1].shape),
                                                   {call.out().as<float>(), call[0].as<float>(), residual(call)},
                                                   epilogue());
  }
};

/// Its channels lie first, and its weights are as in ONNX. It may hold earlier layers, which its input passes first.
class NarrowConvolution final : public ops::Layer {
 public:
  explicit NarrowConvolution(const ops::Attributes& attributes)
      : Layer("narrow_conv", attributes), convolving_(false, attributes) {
    const auto* held = attributes.find<std::shared_ptr<const ops::Opaque>>("after");
    if (held != nullptr) earlier_ = dynamic_cast<const Earlier&>(**held).layers;
  }

  ops::OperatorPointer with(ops::Attributes attributes) const override {
    return std::make_shared<const NarrowConvolution>(attributes);
  }

  /// This layer, with `first` and its weights before it.
  ops::OperatorPointer after(const NarrowConvolution& first, const ops::Constant& weights) const {
    ops::Attributes alone = first.attributes();
    alone.erase("after");
    auto earlier = std::make_shared<Earlier>();
    earlier->layers = first.earlier_;
    earlier->layers.push_back({std::make_shared<const NarrowConvolution>(alone), weights});
    ops::Attributes joined = attributes();
    joined.set("after", std::move(earlier));
    return with(std::move(joined));
  }

  ops::Types infer(const ops::Inference& in) const override {
    ops::Lengths shape = in[0].shape;
    for (const auto& [layer, weights] : earlier_) {
      shape = layer->convolving_.result_shape(in, shape, ops::to_lengths(weights.shape));
    }
    return with_residual(in, convolving_.result_shape(in, shape, in[1].shape));
  }

  void evaluate(const ops::Call& call) const override {
    std::vector<kernels::NarrowLayer> layers;
    Dims x = call[0].shape;
    const auto append = [&](const NarrowConvolution& layer, const Strided& weights) {
      layers.push_back({layer.convolving_.describe(x, weights.shape), weights.as<float>(), &layer.epilogue()});
      const kernels::Convolution& shape = layers.back().shape;
      x[1] = shape.out_channels;
      for (size_t axis = 2; axis < x.size(); ++axis) x[axis] = shape.axes[shape.axes.size() + axis - x.size()].out;
    };
    for (const auto& [layer, weights] : earlier_) append(*layer, weights.block());
    append(*this, call[1]);
    kernels::convolve_narrow(layers, {call.out().as<float>(), call[0].as<float>(), residual(call)}, spare_);
  }

  bool has_channels_last() const override { return false; }

 private:
  using Layers = std::vector<std::pair<std::shared_ptr<const NarrowConvolution>, ops::Constant>>;
  struct Earlier final : ops::Opaque {
    std::string text() const override { return fmt::format("{} more", layers.size()); }

    Layers layers;
  };

  ops::Convolving convolving_;
  Layers earlier_;
  mutable kernels::SpareMemory spare_;
};

/// Whether the node is a float32 convolution that our own kernels take: its weights and its bias are constant, and its
/// shape suits them.
bool suits_own_kernels(const graph::Graph& graph, const graph::Node& node) {
  const auto is_known = [&](graph::ValueId id) { return graph[id].is_constant() && graph[id].dtype == DType::float32; };
  return is_convolution(graph, node) && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_known) &&
         kernels::Filters::suit(convolution_shape(graph, node));
}

bool suits_narrow_kernel(const graph::Graph& graph, const graph::Node& node) {
  return suits_own_kernels(graph, node) && kernels::is_narrow(convolution_shape(graph, node));
}

std::optional<graph::ValueId> make_narrow(const passes::Match& match) {
  if (!suits_narrow_kernel(match.source(), match.node())) return std::nullopt;
  return match.target().add(std::make_shared<const NarrowConvolution>(convolution_attributes(match)),
                            {match.copy("x"), match.copy("weights")})[0];
}

/// A volume can be taken through several layers a plane at a time, so that the values between them are never whole.
std::optional<graph::ValueId> join_narrow_layers(const passes::Match& match) {
  if (match["x"].uses != 1 || match["x"].rank() != 5) return std::nullopt;
  graph::Rewriter& target = match.target();
  const graph::Node* found = passes::made_by(target, match.copy("x"), "narrow_conv");
  if (found == nullptr) return std::nullopt;
  const graph::Node earlier = *found;
  const auto& first = static_cast<const NarrowConvolution&>(*earlier.op);
  const bool has_residual = earlier.inputs.size() > first.residual_input();
  if (has_residual || first.epilogue().curve != Epilogue::Curve::none) return std::nullopt;
  const ops::OperatorPointer joined =
      static_cast<const NarrowConvolution&>(*match.node().op).after(first, target[earlier.inputs[1]].constant());
  return target.add(joined, {earlier.inputs[0], match.copy("weights"), match.copy("residual")})[0];
}

graph::ValueId add_channels_last_convolution(const passes::Match& match, graph::ValueId x, WeightCache& weights) {
  const graph::Node& node = match.node();
  // The filters keep the original weights, from which they prepare a second method if some input calls for it.
  const std::array sources = {match.source()[node.inputs[1]].constant()};
  const ops::Constant filters =
      weights.prepare(sources, std::string(node.op->name()) + node.op->attributes().key(),
                      [&] { return kernels::Filters(convolution_shape(match.source(), node), sources[0].data); });
  return match.target().add(std::make_shared<const ChannelsLastConvolution>(convolution_attributes(match)),
                            {x, match.target().constant(filters)})[0];
}

}  // namespace

passes::Rule packed_rule(WeightCache& weights, DType precision) {
  return layout_rule(suits_own_kernels, [&weights, precision](const passes::Match& match, graph::ValueId x) {
    const auto rounded = precision == DType::bfloat16 ? add_bfloat16_convolution(match, x, weights) : std::nullopt;
    return rounded ? *rounded : add_channels_last_convolution(match, x, weights);
  });
}

passes::Rule narrow_rule() {
  using passes::any;
  return {"narrow_conv", passes::op("conv", {any("x"), any("weights"), any()}), make_narrow, suits_narrow_kernel};
}

passes::Rule chain_rule() {
  using passes::any;
  return {"layer_chain", passes::op("narrow_conv", {any("x"), any("weights"), any("residual")}), join_narrow_layers};
}

}  // namespace serrate::backends::cpu
