// Activations as exporters spell them out.

#include <cmath>
#include <numbers>

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

/// x · (1 + curve) / 2, multiplied in any order.
Pattern gated(const Pattern& curve) {
  const Pattern x = any("x");
  const Pattern half = number(0.5);
  const Pattern gate = op("add", {curve, number(1)});
  return either({op("mul", {op("mul", {x, gate}), half}), op("mul", {op("mul", {x, half}), gate}),
                 op("mul", {x, op("mul", {gate, half})})});
}

Pattern exact_gelu() {
  const Pattern x = any("x");
  const Pattern scaled = either({op("div", {x, number(std::numbers::sqrt2)}), op("mul", {x, number(std::sqrt(0.5))})});
  return gated(op("erf", {scaled}));
}

Pattern tanh_gelu() {
  const Pattern x = any("x");
  const Pattern cube = either({op("pow", {x, number(3)}), op("mul", {x, op("mul", {x, x})})});
  const Pattern factor = number(0.044715);
  // JAX's exporter starts from the factor.
  const Pattern term = either({op("mul", {cube, factor}), op("mul", {x, op("mul", {x, op("mul", {x, factor})})})});
  const Pattern inner = op("add", {x, term});
  return gated(op("tanh", {op("mul", {inner, number(std::sqrt(2 / std::numbers::pi))})}));
}

/// x · sigmoid(alpha · x).
Pattern swish() {
  const Pattern x = any("x");
  return op("mul", {x, op("sigmoid", {either({x, op("mul", {x, scalar("alpha")})})})});
}

/// x · hard_sigmoid(x), or x · clip(x + 3, 0, 6) / 6 with the division at any point.
Pattern hard_swish() {
  const Pattern x = any("x");
  const Pattern ramp = op("min", {op("max", {op("add", {x, number(3)}), number(0)}), number(6)});
  const auto sixth = [](const Pattern& whole) {
    return either({op("div", {whole, number(6)}), op("mul", {whole, number(1.0 / 6)})});
  };
  return either(
      {op("mul", {x, op("hard_sigmoid", {x}).as("gate")}), sixth(op("mul", {x, ramp})), op("mul", {x, sixth(ramp)})});
}

std::optional<ValueId> add_activation(const Match& match, std::string_view name, ops::Attributes attributes = {}) {
  return match.target().add(name, {match.copy("x")}, std::move(attributes));
}

std::optional<ValueId> add_swish(const Match& match) {
  return add_activation(match, "swish", {{"alpha", match.has("alpha") ? *match["alpha"].scalar() : 1.0}});
}

std::optional<ValueId> add_hard_swish(const Match& match) {
  return add_activation(
      match, "hard_swish",
      match.has("gate") ? match.attributes("gate") : ops::Attributes{{"alpha", 1.0 / 6}, {"beta", 0.5}});
}

}  // namespace

std::vector<Rule> activation_rules() {
  return {
      {"gelu", exact_gelu(), [](const Match& match) { return add_activation(match, "gelu"); }},
      {"gelu_tanh", tanh_gelu(), [](const Match& match) { return add_activation(match, "gelu_tanh"); }},
      {"swish", swish(), add_swish},
      {"hard_swish", hard_swish(), add_hard_swish},
  };
}

}  // namespace serrate::passes
