// Joins a depthwise convolution and the pointwise ones beside it into one node. kernels/convolution/separable.h says
// why.

#include <algorithm>
#include <array>
#include <memory>
#include <utility>
#include <vector>

#include "backends/cpu/lowering.h"
#include "backends/packed_convolution.h"
#include "base/fail.h"
#include "kernels/convolution/separable.h"

namespace serrate::backends::cpu {
namespace {

/// Each band reads the weights again. Layers with more have few pixels, which had better run packed.
constexpr int64_t most_pointwise_weights = 64 << 10;

struct JoinedLayers final : ops::Opaque {
  std::string text() const override { return fmt::format("{}", layers.size()); }

  std::vector<std::shared_ptr<const PackedConvolution>> layers;
};

/// Inputs: the data, the weights of each layer, and optionally the last one's residual.
class SeparableConvolution final : public ops::Operator {
 public:
  explicit SeparableConvolution(const std::shared_ptr<const JoinedLayers>& joined)
      : Operator("separable_conv", {{"layers", joined}}), joined_(*joined) {}

  const JoinedLayers& joined() const { return joined_; }

  ops::Types infer(const ops::Inference& in) const override {
    ops::Operand x = in[0];
    for (size_t index = 0; index < count(); ++index) {
      const bool adds = index + 1 == count() && in.has(count() + 1);
      const std::array<const ops::Operand*, 3> operands = {&x, &in[index + 1], adds ? &in[count() + 1] : nullptr};
      x.shape = joined_.layers[index]->infer(in.with(operands))[0].shape;
    }
    return {{DType::float32, x.shape}};
  }

  std::vector<ops::Rows> rows(const ops::Inference& /*in*/, const ops::Type& /*out*/) const override {
    Dims inputs(count() + 2, ops::Rows::whole);
    inputs[0] = inputs[count() + 1] = 3;
    return {{inputs, 3}};
  }

  void evaluate(const ops::Call& call) const override {
    std::array<kernels::SeparableLayer, 3> layers{};
    Dims x = call[0].shape;
    for (size_t index = 0; index < count(); ++index) {
      const PackedConvolution& layer = *joined_.layers[index];
      const Strided& weights = call[index + 1];
      layers[index] = {layer.describe(x, weights.shape), weights.as<const kernels::Filters>(), &layer.epilogue()};
      x = {x[0], layers[index].shape.axes[1].out, layers[index].shape.axes[2].out, weights.shape[0]};
    }
    const float* residual = call.has(count() + 1) ? call[count() + 1].as<const float>() : nullptr;
    kernels::convolve_separable(std::span(layers).first(count()),
                                {call.out().as<float>(), call[0].as<float>(), residual});
  }

 private:
  size_t count() const { return joined_.layers.size(); }

  /// The attributes own it.
  const JoinedLayers& joined_;
};

enum class Role { none, pointwise, depthwise };

Role role_of(const ops::Operator& op, const graph::Value& weights) {
  const Dims shape = *ops::to_numbers(weights.shape);
  const int64_t groups = op.attributes().integer("group", 1);
  if (shape.size() != 4 || op.attributes().flag("transposed")) return Role::none;
  if (groups > 1) return shape[0] == groups && shape[1] == 1 ? Role::depthwise : Role::none;
  const bool is_small = element_count(shape) <= most_pointwise_weights;
  return is_small && is_pointwise_convolution(op.attributes(), weights) ? Role::pointwise : Role::none;
}

bool is_depthwise_layer(const graph::Graph& graph, const graph::Node& node) {
  return node.op->name() == "packed_conv" && role_of(*node.op, graph[node.inputs[1]]) == Role::depthwise;
}

std::optional<graph::ValueId> join_separable_layers(const passes::Match& match) {
  graph::Rewriter& target = match.target();
  const graph::Node* earlier = match["x"].uses == 1 ? target.producer(match.copy("x")) : nullptr;
  if (earlier == nullptr) return std::nullopt;
  auto joined = std::make_shared<JoinedLayers>();
  if (const auto* separable = dynamic_cast<const SeparableConvolution*>(earlier->op.get())) {
    joined->layers = separable->joined().layers;
  } else if (auto layer = std::dynamic_pointer_cast<const PackedConvolution>(earlier->op)) {
    joined->layers = {std::move(layer)};
  }
  graph::ValueIds inputs = earlier->inputs;
  const size_t count = joined->layers.size();
  // A further input is a residual, which only the last layer can have.
  if (count == 0 || inputs.size() > count + 1) return std::nullopt;
  const Role previous = role_of(*joined->layers.back(), target[inputs[count]]);
  const Role own = role_of(*match.node().op, match["weights"]);
  const bool follows = (previous == Role::depthwise && own == Role::pointwise) ||
                       (previous == Role::pointwise && own == Role::depthwise && count == 1);
  if (!follows) return std::nullopt;
  joined->layers.push_back(std::static_pointer_cast<const PackedConvolution>(match.node().op));
  inputs.insert(inputs.end(), {match.copy("weights"), match.copy("residual")});
  return target.add(std::make_shared<const SeparableConvolution>(std::move(joined)), inputs)[0];
}

}  // namespace

passes::Rule separable_rule() {
  using passes::any;
  return {"separable_conv", passes::op("packed_conv", {any("x"), any("weights"), any("residual")}),
          join_separable_layers, is_depthwise_layer};
}

}  // namespace serrate::backends::cpu
