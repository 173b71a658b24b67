#include "passes/rules/spectrum_phase.h"

#include <numbers>

namespace serrate::passes {
namespace {

bool comes_from_spectrum(const Graph& graph, ValueId id) {
  const graph::Node* node = graph.producer(id);
  while (node != nullptr && (node->op->moves(0) || node->op->is_folded_view())) node = graph.producer(node->inputs[0]);
  return node != nullptr && node->op->name() == "dft";
}

std::optional<ValueId> count_zero_as_above(const Match& match) {
  if (!comes_from_spectrum(match.source(), match.id("imaginary"))) return std::nullopt;
  const ValueId is_above = match.target().add("greater_equal", {match.copy("imaginary"), match.copy("zero")});
  return match.target().add("where", {is_above, match.copy("above"), match.copy("below")});
}

}  // namespace

Rule spectrum_phase_rule() {
  const Pattern slope = through("atan", {through("div", {any("imaginary"), any("real")})});
  const Pattern half_turn = number(std::numbers::pi);
  return {"spectrum_phase",
          op("where", {through("greater", {any("imaginary"), number(0).as("zero")}),
                       through("add", {slope, half_turn}).as("above"), through("sub", {slope, half_turn}).as("below")}),
          count_zero_as_above};
}

}  // namespace serrate::passes
