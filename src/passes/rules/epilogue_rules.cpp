// Takes the nodes that follow a product, a convolution or a norm into its epilogue.

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "ops/layer.h"
#include "passes/fusion.h"

namespace serrate::passes {
namespace {

const ops::Layer* as_layer(const graph::Node& node) { return dynamic_cast<const ops::Layer*>(node.op.get()); }

bool is_layer(const Graph& /*graph*/, const graph::Node& node) { return as_layer(node) != nullptr; }

bool is_scaling_layer(const Graph& graph, const graph::Node& node) {
  return is_layer(graph, node) && !as_layer(node)->epilogue().scale.empty();
}

/// A copy of the layer that gives the match's "x", to be changed and added again. Layers are looked for in the graph
/// under construction, so one sweep can take in a whole run of nodes.
class LayerDraft {
 public:
  /// Nothing unless "x" is float32 from a layer, and only the match reads it.
  static std::optional<LayerDraft> find(const Match& match) {
    if (match["x"].uses != 1 || match["x"].dtype != DType::float32) return std::nullopt;
    const graph::Node* node = match.target().producer(match.copy("x"));
    return node != nullptr && as_layer(*node) != nullptr ? std::optional(LayerDraft(match, *node)) : std::nullopt;
  }

  /// Whether it has no step yet that comes after the scale and the shift.
  bool is_affine() const { return inputs_[layer().residual_input()] == graph::omitted && !epilogue.activates(); }
  int64_t channels() const { return (*match_)["x"].shape[channel_axis()].constant(); }

  /// The values of a finite constant that varies along the channels alone.
  std::optional<std::vector<float>> along_channels(const graph::Value& constant) const {
    const size_t rank = (*match_)["x"].rank();
    if (constant.rank() > rank) return std::nullopt;
    for (size_t axis = 0; axis < constant.rank(); ++axis) {
      const bool is_channels = axis + rank - constant.rank() == channel_axis();
      if (constant.shape[axis] != 1 && !(is_channels && constant.shape[axis] == channels())) return std::nullopt;
    }
    std::vector<float> values = repeated(constant, channels());
    const auto is_finite = [](float value) { return std::isfinite(value); };
    return std::all_of(values.begin(), values.end(), is_finite) ? std::optional(std::move(values)) : std::nullopt;
  }

  ValueId add_with_epilogue() const {
    return match_->target().add(layer().with(ops::with_epilogue(op_->attributes(), epilogue)), inputs_)[0];
  }
  ValueId add_with_residual(ValueId residual) {
    inputs_[layer().residual_input()] = residual;
    return match_->target().add(op_, inputs_)[0];
  }

  Epilogue epilogue;

 private:
  LayerDraft(const Match& match, const graph::Node& node)
      : epilogue(as_layer(node)->epilogue()), match_(&match), op_(node.op), inputs_(node.inputs) {
    inputs_.resize(std::max(inputs_.size(), layer().residual_input() + 1), graph::omitted);
  }

  const ops::Layer& layer() const { return static_cast<const ops::Layer&>(*op_); }
  size_t channel_axis() const { return layer().has_channels_last() ? (*match_)["x"].rank() - 1 : 1; }

  const Match* match_;
  ops::OperatorPointer op_;
  graph::ValueIds inputs_;
};

/// The root is captured under the name of its operator.
std::optional<ValueId> absorb_affine(const Match& match) {
  std::optional<LayerDraft> layer = LayerDraft::find(match);
  if (!layer || !layer->is_affine() || layer->epilogue.scale.empty()) return std::nullopt;
  const std::optional<std::vector<float>> values = layer->along_channels(match["values"]);
  if (!values) return std::nullopt;
  const bool multiplies = match.has("mul");
  const bool scales = multiplies || match.has("div");
  const bool adds = match.has("add");
  for (size_t channel = 0; channel < values->size(); ++channel) {
    const float value = (*values)[channel];
    float& scale = layer->epilogue.scale[channel];
    float& shift = layer->epilogue.shift[channel];
    if (scales) {
      for (float* term : {&scale, &shift}) *term = multiplies ? *term * value : *term / value;
    } else {
      shift = adds ? shift + value : shift - value;
    }
    if (!std::isfinite(scale) || !std::isfinite(shift)) return std::nullopt;
  }
  return layer->add_with_epilogue();
}

std::optional<ValueId> absorb_residual(const Match& match) {
  // A constant is the same for every sample, so it would keep the layer from running packed.
  if (match["residual"].is_constant() || match["residual"].shape != match["x"].shape) return std::nullopt;
  std::optional<LayerDraft> layer = LayerDraft::find(match);
  if (!layer || !layer->is_affine()) return std::nullopt;
  return layer->add_with_residual(match.copy("residual"));
}

/// An operator that an epilogue can stand for, with the attributes that it must then have.
struct KnownCurve {
  const char* name;
  Epilogue::Curve curve;
  float alpha = 0;
  float beta = 0;
};

constexpr std::array<KnownCurve, 6> curves = {{{"gelu", Epilogue::Curve::gelu},
                                               {"gelu_tanh", Epilogue::Curve::gelu_tanh},
                                               {"tanh", Epilogue::Curve::tanh},
                                               {"sigmoid", Epilogue::Curve::sigmoid},
                                               {"swish", Epilogue::Curve::swish, 1},
                                               {"hard_swish", Epilogue::Curve::hard_swish, 1.0F / 6, 0.5F}}};

/// An activation joins only if it comes after those that the epilogue has: slopes, then clamps, then one curve.
std::optional<ValueId> absorb_activation(const Match& match) {
  std::optional<LayerDraft> layer = LayerDraft::find(match);
  if (!layer || layer->epilogue.curve != Epilogue::Curve::none) return std::nullopt;
  Epilogue& epilogue = layer->epilogue;
  if (match.has("leaky_relu") || match.has("slopes")) {
    const auto slope = static_cast<float>(match.node().op->attributes().number("alpha", 0));
    const auto slopes =
        match.has("slopes") ? layer->along_channels(match["slopes"]) : std::vector(layer->channels(), slope);
    if (!slopes || epilogue.activates()) return std::nullopt;
    epilogue.slopes = *slopes;
  } else if (match.has("relu") || match.has("bound")) {
    const float bound = match.has("relu") ? 0 : static_cast<float>(*match["bound"].scalar());
    if (std::isnan(bound)) return std::nullopt;
    for (float* end : {&epilogue.low, &epilogue.high})
      *end = match.has("min") ? std::min(*end, bound) : std::max(*end, bound);
  }
  const auto setting = [&](const char* name) {
    return static_cast<float>(match.node().op->attributes().number(name, 0));
  };
  for (const KnownCurve& known : curves) {
    if (!match.has(known.name)) continue;
    // Exporters write a sixth with as few as six digits.
    if (std::abs(setting("alpha") - known.alpha) > 5e-7F || setting("beta") != known.beta) return std::nullopt;
    epilogue.curve = known.curve;
  }
  return layer->add_with_epilogue();
}

}  // namespace

Rule affine_rule() {
  std::vector<Pattern> steps;
  for (const char* name : {"add", "div", "mul", "sub"})
    steps.push_back(op(name, {any("x"), constant("values")}).as(name));
  return {"layer_affine", either(steps), absorb_affine, is_scaling_layer};
}

std::vector<Rule> epilogue_rules() {
  const Pattern x = any("x");
  std::vector<Pattern> activations = {op("prelu", {x, constant("slopes")})};
  for (const char* name : {"relu", "leaky_relu"}) activations.push_back(op(name, {x}).as(name));
  for (const char* name : {"min", "max"}) activations.push_back(op(name, {x, scalar("bound")}).as(name));
  for (const KnownCurve& known : curves) activations.push_back(op(known.name, {x}).as(known.name));
  return {
      {"residual", op("add", {x, any("residual")}), absorb_residual, is_layer},
      {"activation", either(activations), absorb_activation, is_layer},
  };
}

}  // namespace serrate::passes
