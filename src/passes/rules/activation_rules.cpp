// GELU as exporters spell it out before opset 20.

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
  const Pattern inner = op("add", {x, op("mul", {cube, number(0.044715)})});
  return gated(op("tanh", {op("mul", {inner, number(std::sqrt(2 / std::numbers::pi))})}));
}

}  // namespace

std::vector<Rule> activation_rules() {
  return {
      {"gelu", exact_gelu(),
       [](const Match& match) { return std::optional(match.target().add("gelu", {match.copy("x")})); }},
      {"gelu_tanh", tanh_gelu(),
       [](const Match& match) { return std::optional(match.target().add("gelu_tanh", {match.copy("x")})); }},
  };
}

}  // namespace serrate::passes
