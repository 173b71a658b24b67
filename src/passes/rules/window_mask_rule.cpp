// Shifted-window attention splits its batch into (samples, windows) to add each window's mask, which hides the
// attention from its rule. Repeating the mask for each sample does the same.

#include <algorithm>

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

Pattern any_reshape(const Pattern& x) { return either({op("view", {x}), op("reshape", {x, any()})}); }

std::optional<ValueId> repeat_mask(const Match& match) {
  const graph::Lengths& scores = match["scores"].shape;
  const graph::Lengths& split = match["split"].shape;
  const graph::Lengths& joined = match.source()[match.root()].shape;
  graph::Lengths mask = match["mask"].shape;
  if (scores.size() != 4 || joined.size() != 4 || split.size() != 5 || mask.size() != 5) return std::nullopt;
  const auto is_fixed = [](const graph::Expr& length) { return length.known().value_or(0) > 0; };
  const bool fits = std::all_of(split.begin() + 1, split.end(), is_fixed) && match["masked"].shape == split &&
                    std::equal(scores.begin() + 1, scores.end(), split.begin() + 2) &&
                    std::equal(scores.begin() + 1, scores.end(), joined.begin() + 1);
  if (!fits || mask[0] != 1 || mask[1] != split[1] || !scores[0].is_closed() || !ops::all_closed(mask))
    return std::nullopt;

  graph::Rewriter& target = match.target();
  const graph::Lengths times = {floor_divide(scores[0], split[1]), 1, 1, 1, 1};
  const ValueId repeats = target.add("lengths", {}, {{"type", DType::int64}, {"shape", Dims{5}}, {"values", times}});
  mask.erase(mask.begin());
  mask[0] = scores[0];
  const ValueId repeated = target.add("view", {target.add("tile", {match.copy("mask"), repeats})}, {{"shape", mask}});
  return target.add("add", {match.copy("scores"), repeated});
}

}  // namespace

Rule window_mask_rule() {
  return {"window_mask", any_reshape(op("add", {any_reshape(any("scores")).as("split"), any("mask")}).as("masked")),
          repeat_mask};
}

}  // namespace serrate::passes
