// Rotary position embeddings, as PyTorch's exporters write those of Llama, ModernBERT and their like:
//
//     x * cos + concat(-second_half(x), first_half(x)) * sin
//
// There x is (batch, heads, length, width), so the products mix heads and tokens, and run per sample. `rotate_pairs`
// takes (batch, length, heads, width), where each token is one row, and so runs packed.

#include "passes/fusion.h"

namespace serrate::passes {
namespace {

/// Whether the value is the first (0) or the second (1) half of "x" along its last axis, by a Slice or a Split.
bool is_half_of_x(const Match& match, std::string_view name, size_t which) {
  const Graph& graph = match.source();
  graph::Lengths shape = match["x"].shape;
  const int64_t half = shape[3].constant() / 2;
  shape[3] = half;
  if (match[name].shape != shape) return false;
  if (const graph::Node* split = made_by(graph, match.id(name), "split")) {
    return split->inputs[0] == match.id("x") && split->outputs.size() == 2 && split->outputs[which] == match.id(name);
  }
  const graph::Node* slice = made_by(graph, match.id(name), "slice");
  if (slice == nullptr || slice->inputs[0] != match.id("x") || slice->inputs.size() < 4) return false;
  const auto is = [&](size_t input, int64_t value) {
    return slice->inputs[input] != graph::omitted && graph[slice->inputs[input]].known_integers() == Dims{value};
  };
  const bool starts_there = which == 0 ? is(1, 0) : is(1, half) || is(1, -half);
  return starts_there && (is(3, 3) || is(3, -1)) && (slice->inputs.size() == 4 || is(4, 1));
}

/// Cosines or sines as (batch or 1, length, width), if they are the same for all heads, which lie on that axis of "x".
std::optional<graph::Lengths> shape_of_angles(const Match& match, std::string_view name, size_t heads_axis) {
  const graph::Lengths& x = match["x"].shape;
  graph::Lengths shape = match[name].shape;
  if (shape.size() > 4 || !ops::all_closed(shape)) return std::nullopt;
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  const size_t tokens_axis = 3 - heads_axis;
  const bool fits = (shape[0] == 1 || shape[0] == x[0]) && shape[heads_axis] == 1 &&
                    shape[tokens_axis] == x[tokens_axis] && shape[3] == x[3];
  return fits ? std::optional(graph::Lengths{shape[0], shape[tokens_axis], shape[3]}) : std::nullopt;
}

std::optional<ValueId> fuse_rotary(const Match& match) {
  const graph::Value& x = match["x"];
  // Half floats would round after each product.
  if ((x.dtype != DType::float32 && x.dtype != DType::float64) || x.rank() != 4) return std::nullopt;
  const int64_t width = x.shape[3].known().value_or(0);
  if (width == 0 || width % 2 != 0 || match["swapped"].shape != x.shape) return std::nullopt;
  if (!is_half_of_x(match, "first", 0) || !is_half_of_x(match, "second", 1)) return std::nullopt;
  graph::Rewriter& target = match.target();
  for (const size_t heads_axis : {1, 2}) {
    const std::optional<graph::Lengths> shape = shape_of_angles(match, "cos", heads_axis);
    if (!shape || shape != shape_of_angles(match, "sin", heads_axis)) continue;
    // The rules on views later cancel these transposes against those before and after.
    const auto in_order = [&](ValueId id) {
      return heads_axis == 2 ? id : target.add("transpose", {id}, {{"perm", Dims{0, 2, 1, 3}}});
    };
    const auto angles = [&](std::string_view name) {
      return target.add("view", {match.copy(name)}, {{"shape", *shape}});
    };
    return in_order(
        target.add("rotate_pairs", {in_order(match.copy("x")), angles("cos"), angles("sin")}, {{"per_element", 1}}));
  }
  return std::nullopt;
}

}  // namespace

Rule rotary_rule() {
  const Pattern swapped = op("concat", {op("neg", {any("second")}), any("first")}).as("swapped");
  return {"rotary", op("add", {op("mul", {any("x"), any("cos")}), op("mul", {swapped, any("sin")})}), fuse_rotary};
}

}  // namespace serrate::passes
