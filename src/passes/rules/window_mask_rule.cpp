// Shifted-window attention splits its batch into (samples, windows) to add each window's mask, which hides the
// attention from its rule. Repeating the mask for each sample does the same.

#include <algorithm>
#include <cmath>

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

Pattern any_reshape(const Pattern& x) { return either({op("view", {x}), op("reshape", {x, any()})}); }

/// A mask that is too large to fold: a penalty wherever two tokens of a window come from different regions.
Pattern region_mask() {
  const Pattern difference = through("sub", {constant("regions"), constant("other_regions")});
  const Pattern same = through("equal", {difference, number(0)});
  return through(
      "view", {through("where", {same, number(0), through("where", {through("not", {same}), scalar("penalty"), any()})})
                   .as("square")});
}

/// Whether comparing the regions themselves gives the mask.
bool has_regions(const Match& match) {
  if (!match.has("square")) return false;
  const graph::Lengths& square = match["square"].shape;
  const graph::Lengths& mask = match["mask"].shape;
  const auto suits = [&](const graph::Value& regions) {
    if (regions.dtype != DType::float32 || regions.rank() != 3 || regions.shape[0] != mask[1]) return false;
    return std::ranges::all_of(repeated(regions, regions.count().constant()), [](float x) { return std::isfinite(x); });
  };
  return square == graph::Lengths{mask[1], mask[3], mask[4]} && suits(match["regions"]) &&
         suits(match["other_regions"]);
}

/// A value of this shape, which starts (1, windows), for each of the windows of all samples.
ValueId for_all_windows(graph::Builder& target, ValueId id, graph::Lengths shape, const graph::Expr& all_windows) {
  const graph::Lengths times = {floor_divide(all_windows, shape[1]), 1, 1, 1, 1};
  const ValueId repeats = target.add("lengths", {}, {{"type", DType::int64}, {"shape", Dims{5}}, {"values", times}});
  const ValueId tiled = target.add("tile", {target.add("view", {id}, {{"shape", shape}}), repeats});
  shape.erase(shape.begin());
  shape[0] = all_windows;
  return target.add("view", {tiled}, {{"shape", shape}});
}

std::optional<ValueId> repeat_mask(const Match& match) {
  const graph::Lengths& scores = match["scores"].shape;
  const graph::Lengths& split = match["split"].shape;
  const graph::Lengths& joined = match.source()[match.root()].shape;
  const graph::Lengths& mask = match["mask"].shape;
  if (scores.size() != 4 || joined.size() != 4 || split.size() != 5 || mask.size() != 5) return std::nullopt;
  const auto is_fixed = [](const graph::Expr& length) { return length.known().value_or(0) > 0; };
  const bool fits = std::all_of(split.begin() + 1, split.end(), is_fixed) && match["masked"].shape == split &&
                    std::equal(scores.begin() + 1, scores.end(), split.begin() + 2) &&
                    std::equal(scores.begin() + 1, scores.end(), joined.begin() + 1);
  if (!fits || mask[0] != 1 || mask[1] != split[1] || !scores[0].is_closed() || !ops::all_closed(mask))
    return std::nullopt;

  graph::Rewriter& target = match.target();
  if (!has_regions(match)) {
    return target.add("add", {match.copy("scores"), for_all_windows(target, match.copy("mask"), mask, scores[0])});
  }
  const auto regions = [&](const char* name) {
    const graph::Lengths& shape = match[name].shape;
    return for_all_windows(target, match.copy(name), {1, shape[0], 1, shape[1], shape[2]}, scores[0]);
  };
  const ValueId same = target.add("equal", {regions("regions"), regions("other_regions")});
  const auto scalar_of = [&](double value) { return target.constant(ops::Constant::scalar(DType::float32, value)); };
  return target.add(
      "add", {match.copy("scores"), target.add("where", {same, scalar_of(0), scalar_of(*match["penalty"].scalar())})});
}

}  // namespace

Rule window_mask_rule() {
  return {
      "window_mask",
      any_reshape(
          op("add", {any_reshape(any("scores")).as("split"), either({region_mask(), any()}).as("mask")}).as("masked")),
      repeat_mask};
}

}  // namespace serrate::passes
