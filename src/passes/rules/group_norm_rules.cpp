// Group and instance norms become layers, so that what follows can join their epilogue.

#include "ops/layer.h"
#include "passes/fusion.h"

namespace serrate::passes {
namespace {

/// PyTorch writes a group norm as an instance norm of the data seen as (batch, groups, the rest).
std::optional<ValueId> regroup(const Match& match) {
  const graph::Lengths& shape = match.source()[match.root()].shape;
  const graph::Lengths& grouped = match["norm"].shape;
  if (shape.size() < 2 || shape != match["x"].shape || grouped[0] != shape[0]) return std::nullopt;
  const int64_t groups = grouped[1].known().value_or(0);
  if (groups == 0 || shape[1].known().value_or(0) < groups || shape[1].constant() % groups != 0) return std::nullopt;
  ops::Attributes attributes = match.attributes("norm");
  if (attributes.has("num_groups")) return std::nullopt;
  attributes.set("num_groups", groups);
  attributes.set("per_group", 1);
  return match.target().add("group_norm", {match.copy("x"), match.copy("scale"), match.copy("shift")}, attributes);
}

std::optional<ValueId> make_fused_norm(const Match& match) {
  const int64_t channels = match["x"].shape[1].known().value_or(0);
  // The epilogue has an entry for each channel, and a file without weights can declare any number of them.
  if (match["x"].dtype != DType::float32 || channels == 0 || channels > (1 << 20)) return std::nullopt;
  const auto scale = per_channel(match.source(), match.node(), 1, channels, 1);
  const auto shift = per_channel(match.source(), match.node(), 2, channels, 0);
  if (!scale || !shift) return std::nullopt;
  ops::Attributes attributes = ops::with_epilogue(match.node().op->attributes(), {*scale, *shift});
  attributes.erase("per_group");
  return match.target().add("fused_norm", {match.copy("x")}, attributes);
}

}  // namespace

std::vector<Rule> group_norm_rules() {
  const Pattern grouped = op("group_norm", {through("view", {any("x")}), any("scale"), any("shift")}).as("norm");
  return {
      {"group_norm", op("view", {grouped}), regroup},
      {"fused_norm", op("group_norm", {any("x"), any(), any()}), make_fused_norm},
  };
}

}  // namespace serrate::passes
