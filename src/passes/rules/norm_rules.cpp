// Layer norms, RMS norms and log-softmax as exporters spell them out, and the scale and shift that follow a norm.

#include <algorithm>

#include "base/axes.h"
#include "passes/fusion.h"

namespace serrate::passes {
namespace {

/// `x` over the root of its mean square.
Pattern over_root_mean_square(const Pattern& x) {
  const Pattern squares = either({op("pow", {x, number(2)}), op("mul", {x, x})});
  const Pattern variance = op("reduce_mean", {squares, constant("axes")}).as("variance");
  const Pattern root = op("sqrt", {op("add", {variance, scalar("epsilon")})});
  return either(
      {op("div", {x, root}), op("mul", {x, either({op("reciprocal", {root}), op("div", {number(1), root})})})});
}

Pattern centred() { return op("sub", {any("x"), op("reduce_mean", {any("x"), constant("axes")}).as("mean")}); }

std::optional<ValueId> fuse_norm(const Match& match) {
  const size_t rank = match["x"].rank();
  const Dims axes = ops::checked_axes(*match["axes"].known_integers(), rank);
  const auto first = static_cast<int64_t>(rank - axes.size());
  const bool are_last = std::all_of(axes.begin(), axes.end(), [&](int64_t axis) { return axis >= first; });
  const auto drops_axes = [&](const char* name) { return match.has(name) && match[name].rank() != rank; };
  if (axes.empty() || !are_last || drops_axes("mean") || drops_axes("variance")) return std::nullopt;
  return match.target().add(match.has("mean") ? "layer_norm" : "rms_norm", {match.copy("x")},
                            {{"axis", first}, {"epsilon", *match["epsilon"].scalar()}});
}

/// Moves the constant captured as "row" into the norm: as its scale, or as its shift if it has a scale already.
std::optional<ValueId> absorb_row(const Match& match) {
  const ops::Attributes& attributes = match.attributes("norm");
  if (!spans_last_axes(match["row"], match["x"], match["x"].rank() - attributes.get<int64_t>("axis")))
    return std::nullopt;
  graph::ValueIds inputs = {match.copy("x"), match.copy("row")};
  if (match.has("scale")) inputs.insert(inputs.begin() + 1, match.copy("scale"));
  return match.target().add(match.source().producer(match.id("norm"))->op, inputs)[0];
}

Pattern spelt_log_softmax() {
  const Pattern shifted = op("sub", {any("x"), op("reduce_max", {any("x"), constant("axes")}).as("most")});
  return op("sub", {shifted, op("log", {op("reduce_sum", {op("exp", {shifted}), constant("axes")}).as("total")})});
}

std::optional<ValueId> fuse_log_softmax(const Match& match) {
  const Dims axes = *match["axes"].known_integers();
  const size_t rank = match["x"].rank();
  if (axes.size() != 1 || match["most"].rank() != rank || match["total"].rank() != rank) return std::nullopt;
  return match.target().add("log_softmax", {match.copy("x")}, {{"axis", normalize_axis(axes[0], rank)}});
}

}  // namespace

std::vector<Rule> norm_rules() {
  const Pattern plain = either({op("layer_norm", {any("x")}), op("rms_norm", {any("x")})});
  return {
      {"log_softmax", spelt_log_softmax(), fuse_log_softmax},
      {"layer_norm", over_root_mean_square(centred()), fuse_norm},
      {"rms_norm", over_root_mean_square(any("x")), fuse_norm},
      {"norm_scale", op("mul", {plain.as("norm"), constant("row")}), absorb_row},
      {"norm_shift", op("add", {op("layer_norm", {any("x"), constant("scale")}).as("norm"), constant("row")}),
       absorb_row},
  };
}

}  // namespace serrate::passes
