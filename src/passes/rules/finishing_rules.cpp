// What a convolution or a norm can do to its results while they are still in registers.

#include <algorithm>
#include <cmath>

#include "ops/layers.h"
#include "passes/fusion.h"
#include "passes/rules/layers.h"

namespace serrate::passes {
namespace {

/// A copy of the layer that gives the match's "x", to be changed and added again. Layers are found in the graph under
/// construction, so one sweep takes in a whole run of nodes.
class Layer {
 public:
  /// Nothing unless "x" comes from a layer, and only the match reads it.
  static std::optional<Layer> find(const Match& match) {
    const graph::Node* node = match["x"].uses == 1 ? match.target().producer(match.copy("x")) : nullptr;
    if (node == nullptr || !node->op->attributes().has("finish")) return std::nullopt;
    return Layer(match, *node);
  }

  std::string_view name() const { return op_->name(); }
  const ops::Attributes& attributes() const { return op_->attributes(); }
  bool has_residual() const { return inputs.size() > 1; }

  /// The values of a finite constant that varies along the channels alone.
  std::optional<std::vector<float>> per_channel(const graph::Value& constant) const {
    const size_t rank = (*match_)["x"].rank();
    const bool is_last = name() == "packed_conv" || attributes().flag("channels_last");
    const int64_t channels = std::ssize(finish.scale);
    if (constant.rank() > rank) return std::nullopt;
    for (size_t axis = 0; axis < constant.rank(); ++axis) {
      const bool is_channels = axis + rank - constant.rank() == (is_last ? rank - 1 : 1);
      if (constant.shape[axis] != 1 && !(is_channels && constant.shape[axis] == channels)) return std::nullopt;
    }
    std::vector<float> values = repeated(constant, channels);
    if (!std::all_of(values.begin(), values.end(), [](float value) { return std::isfinite(value); }))
      return std::nullopt;
    return values;
  }

  ValueId add() const { return match_->target().add(name(), inputs, ops::with_finish(attributes(), finish)); }

  graph::ValueIds inputs;
  kernels::Finish finish;

 private:
  Layer(const Match& match, const graph::Node& node)
      : inputs(node.inputs), finish(ops::finish_of(node.op->attributes())), match_(&match), op_(node.op) {}

  const Match* match_;
  ops::OperatorPointer op_;
};

const ops::Operator& root_operator(const Match& match) { return *match.source().producer(match.root())->op; }

std::optional<ValueId> absorb_affine(const Match& match) {
  std::optional<Layer> layer = Layer::find(match);
  if (!layer || layer->has_residual() || layer->finish.activates()) return std::nullopt;
  const std::optional<std::vector<float>> values = layer->per_channel(match["values"]);
  if (!values) return std::nullopt;
  const std::string_view name = root_operator(match).name();
  for (size_t channel = 0; channel < values->size(); ++channel) {
    const float value = (*values)[channel];
    float& scale = layer->finish.scale[channel];
    float& shift = layer->finish.shift[channel];
    if (name == "mul") scale *= value;
    if (name == "div") scale /= value;
    shift = name == "mul"   ? shift * value
            : name == "div" ? shift / value
            : name == "add" ? shift + value
                            : shift - value;
    if (!std::isfinite(scale) || !std::isfinite(shift)) return std::nullopt;
  }
  return layer->add();
}

std::optional<ValueId> absorb_residual(const Match& match) {
  std::optional<Layer> layer = Layer::find(match);
  if (!layer || layer->has_residual() || layer->finish.activates()) return std::nullopt;
  // A constant is the same for every sample, so it would keep the layer from running packed.
  if (match["residual"].is_constant() || match["residual"].shape != match["x"].shape) return std::nullopt;
  layer->inputs.push_back(match.copy("residual"));
  return layer->add();
}

std::optional<ValueId> absorb_activation(const Match& match) {
  std::optional<Layer> layer = Layer::find(match);
  if (!layer) return std::nullopt;
  kernels::Finish& finish = layer->finish;
  const std::string_view name = root_operator(match).name();
  if (name == "leaky_relu" || name == "prelu") {
    const auto slope = static_cast<float>(root_operator(match).attributes().number("alpha", 0));
    const auto slopes = name == "prelu" ? layer->per_channel(match["slopes"]) : std::vector(finish.scale.size(), slope);
    if (!slopes || finish.activates()) return std::nullopt;
    finish.slopes = *slopes;
    return layer->add();
  }
  const float bound = name == "relu" ? 0 : static_cast<float>(*match["bound"].scalar());
  if (std::isnan(bound)) return std::nullopt;
  for (float* end : {&finish.low, &finish.high}) *end = name == "min" ? std::min(*end, bound) : std::max(*end, bound);
  return layer->add();
}

/// Volumes can be taken through several layers a plane at a time.
std::optional<ValueId> join_layers(const Match& match) {
  const std::optional<Layer> earlier = Layer::find(match);
  if (!earlier || earlier->name() != "narrow_conv" || earlier->has_residual() || match["x"].rank() != 5)
    return std::nullopt;
  ops::Attributes attributes = root_operator(match).attributes();
  attributes.set("after", std::make_shared<const ops::EarlierLayers>(ops::layers_of(earlier->attributes())));
  return match.target().add("narrow_conv", {earlier->inputs[0], match.copy("residual")}, attributes);
}

}  // namespace

std::vector<Rule> finishing_rules() {
  const Pattern x = any("x");
  std::vector<Pattern> affine;
  for (const char* name : {"add", "div", "mul", "sub"}) affine.push_back(op(name, {x, constant("values")}));
  const Pattern activation = either({op("relu", {x}), op("leaky_relu", {x}), op("prelu", {x, constant("slopes")}),
                                     op("max", {x, scalar("bound")}), op("min", {x, scalar("bound")})});
  return {
      {"layer_affine", either(affine), absorb_affine, "finish"},
      {"layer_residual", op("add", {x, any("residual")}), absorb_residual, "finish"},
      {"layer_activation", activation, absorb_activation, "finish"},
      {"layer_chain", op("narrow_conv", {x, any("residual")}), join_layers},
  };
}

}  // namespace serrate::passes
