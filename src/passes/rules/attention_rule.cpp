// Attention as exporters write it, eager or from scaled_dot_product_attention.

#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "base/axes.h"
#include "passes/fusion.h"
#include "passes/rules/attention_masks.h"

namespace serrate::passes {
namespace {

/// How many masks and biases in a row are looked for.
constexpr int most_edits = 3;
/// A quantised file may also round before, between and after them, and scale the rounded scores.
constexpr int most_rounded_edits = 6;

std::string numbered(std::string_view name, int edit) { return fmt::format("{}{}", name, edit); }

Pattern maybe_scaled(const Pattern& x, const std::string& name) {
  return either({op("mul", {x, scalar(name + " factor")}), op("div", {x, scalar(name + " divisor")}), x});
}

/// `x` after a `quantize` and the `dequantize` that undoes it.
Pattern rounded(const Pattern& x, const std::string& name) {
  const Pattern scale = scalar(name + " step");
  const Pattern zero = constant(name + " zero");
  return op("dequantize", {op("quantize", {x, scale, zero}).as(name + " bytes"), scale, zero}).as(name);
}

Pattern maybe_edited(const Pattern& scores, int edit, bool rounds) {
  const Pattern mask = any(numbered("mask", edit));
  const Pattern cap = scalar(numbered("cap", edit));
  std::vector<Pattern> choices = {op("add", {scores, mask}),
                                  op("where", {mask, scalar(numbered("fill if true", edit)), scores}),
                                  op("where", {mask, scores, scalar(numbered("fill if false", edit))}),
                                  op("mul", {op("tanh", {op("div", {scores, cap})}), cap})};
  if (rounds) choices.push_back(rounded(scores, numbered("rounded", edit)));
  choices.push_back(rounds ? maybe_scaled(scores, numbered("scaled", edit)) : scores);
  return either(choices);
}

Pattern attention(bool rounds) {
  const auto maybe_rounded = [&](const Pattern& x, const char* name) {
    return rounds ? either({rounded(x, name), x}) : x;
  };
  const Pattern product = op("matmul", {maybe_scaled(any("queries"), "queries"), maybe_scaled(any("keys"), "keys")});
  Pattern scores = maybe_scaled(product.as("product"), "product");
  for (int edit = 0; edit < (rounds ? most_rounded_edits : most_edits); ++edit)
    scores = maybe_edited(scores, edit, rounds);
  const Pattern weights = maybe_rounded(op("softmax", {scores.as("scores")}).as("weights"), "first").as("unguarded");
  const Pattern is_nan = op("is_nan", {any("unguarded")}).as("any_nan");
  const Pattern most = op("reduce_max", {any("scores"), constant("axes")}).as("most");
  const Pattern is_hidden = op("equal", {most, number(-std::numeric_limits<double>::infinity())});
  const Pattern guarded = op("where", {either({is_nan, is_hidden}), number(0), weights});
  return op("matmul", {maybe_rounded(either({guarded, weights}), "last"), any("values")});
}

/// What the factor or the divisor that is captured under a name multiplies by.
double captured_scale(const Match& match, const std::string& name) {
  if (match.has(name + " factor")) return *match[name + " factor"].scalar();
  return match.has(name + " divisor") ? 1 / *match[name + " divisor"].scalar() : 1;
}

double total_scale(const Match& match) {
  return captured_scale(match, "queries") * captured_scale(match, "keys") * captured_scale(match, "product");
}

/// The step and the bounds of each rounding, in order. Nothing unless all are plain conversions to bytes.
std::optional<std::vector<double>> captured_roundings(const Match& match) {
  std::vector<std::string> names;
  for (int edit = 0; edit < most_rounded_edits; ++edit) names.push_back(numbered("rounded", edit));
  names.insert(names.end(), {"first", "last"});
  std::vector<double> roundings;
  for (const std::string& name : names) {
    if (!match.has(name)) continue;
    const graph::Value& zero = match[name + " zero"];
    const bool is_plain = match.attributes(name).key().empty() && match.attributes(name + " bytes").key().empty();
    if (!is_plain || !zero.scalar() || (zero.dtype != DType::int8 && zero.dtype != DType::uint8)) return std::nullopt;
    const double low = (zero.dtype == DType::int8 ? -128 : 0) - *zero.scalar();
    roundings.insert(roundings.end(), {*match[name + " step"].scalar(), low, low + 255});
  }
  return roundings;
}

/// Whether the types prove that nothing broadcasts but the masks, and those only to the scores, whose shape they keep.
bool types_fit(const Match& match) {
  const graph::Lengths& scores = match["product"].shape;
  const size_t rank = scores.size();
  const graph::Value& weights = match["weights"];
  if (rank < 2 || rank > 4 || weights.dtype != DType::float32 || weights.shape != scores) return false;
  if (match.attributes("weights").get<int64_t>("axis") != static_cast<int64_t>(rank) - 1) return false;
  for (const char* name : {"queries", "keys", "values"}) {
    const graph::Lengths& shape = match[name].shape;
    if (shape.size() != rank || !std::equal(scores.begin(), scores.end() - 2, shape.begin())) return false;
  }
  return !match.has("most") ||
         (match["most"].rank() == rank &&
          ops::checked_axes(*match["axes"].known_integers(), rank) == Dims{std::ssize(scores) - 1});
}

Dims leading_axes(size_t rank) { return axes_from(0, 4 - std::min<size_t>(rank, 4)); }

/// The value with four axes, in that order. The rules on views then undo the exporter's own transposes.
ValueId arranged(graph::Builder& target, ValueId id, const Dims& order) {
  if (id == graph::omitted) return id;
  // A square of comparisons between a row and a column is cheaper to make again than to turn.
  if (const graph::Node* comparison = made_by(target, id, "equal"); comparison != nullptr) {
    const graph::ValueIds operands = comparison->inputs;
    const auto is_line = [&](ValueId operand) {
      const graph::Lengths& shape = target[operand].shape;
      return shape.size() >= 2 && (shape.back() == 1 || shape[shape.size() - 2] == 1);
    };
    if (std::ranges::all_of(operands, is_line)) {
      return target.add("equal", {arranged(target, operands[0], order), arranged(target, operands[1], order)});
    }
  }
  const ValueId full = target.add("unsqueeze", {id, target.integers(leading_axes(target[id].rank()))});
  return target.add("transpose", {full}, {{"perm", order}});
}

/// The mask, bias or cap that the match has captured under this number, or nothing if the scores have fewer.
std::optional<MaskEdit> captured_edit(const Match& match, int edit) {
  const auto captured = [&](std::string_view name) { return numbered(name, edit); };
  if (match.has(captured("cap"))) return MaskEdit{"cap", *match[captured("cap")].scalar()};
  if (match.has(captured("rounded"))) return MaskEdit{"round", 0};
  if (const double factor = captured_scale(match, captured("scaled")); factor != 1) return MaskEdit{"scale", factor};
  if (!match.has(captured("mask"))) return std::nullopt;
  const ValueId mask = match.copy(captured("mask"));
  const graph::Expr& keys = match["product"].shape.back();
  for (const bool when : {true, false}) {
    const std::string fill = captured(when ? "fill if true" : "fill if false");
    if (match.has(fill)) return filling(match.target(), mask, when, *match[fill].scalar(), keys);
  }
  return adding(match.target(), mask, keys);
}

std::optional<ValueId> fuse_attention(const Match& match) {
  const double scale = total_scale(match);
  const std::optional<std::vector<double>> roundings = captured_roundings(match);
  if (!roundings || !types_fit(match) || !std::isnormal(static_cast<float>(scale))) return std::nullopt;
  graph::Rewriter& target = match.target();
  graph::ValueIds inputs = {arranged(target, match.copy("queries"), {0, 2, 1, 3}),
                            arranged(target, match.copy("keys"), {0, 3, 1, 2}),
                            arranged(target, match.copy("values"), {0, 2, 1, 3})};
  ops::Attributes attributes = {{"scale", double{static_cast<float>(scale)}}};
  if (!roundings->empty()) attributes.set("roundings", *roundings);
  // Rounding leaves no NaN for a guard to find.
  if ((match.has("any_nan") && !match.has("first")) || match.has("most"))
    attributes.set("guard", match.has("most") ? "all_hidden" : "any_nan");

  std::vector<std::string> kinds;
  std::vector<double> amounts;
  for (int edit = 0; edit < most_rounded_edits; ++edit) {
    const std::optional<MaskEdit> found = captured_edit(match, edit);
    if (!found) continue;
    for (const ValueId id : {found->mask, found->ends}) inputs.push_back(arranged(target, id, {0, 1, 3, 2}));
    kinds.push_back(found->kind);
    amounts.push_back(found->amount);
    attributes.set("edits", kinds);
    attributes.set("amounts", amounts);
  }

  const ValueId mixed =
      target.add("transpose", {target.add("attention", inputs, attributes)}, {{"perm", Dims{0, 2, 1, 3}}});
  const Dims added = leading_axes(match["product"].rank());
  return added.empty() ? mixed : target.add("squeeze", {mixed, target.integers(added)});
}

/// The input of a node that swaps heads and tokens, or nothing.
std::optional<ValueId> before_swap(const graph::Builder& graph, ValueId id) {
  const graph::Node* node = made_by(graph, id, "transpose");
  if (node == nullptr) return std::nullopt;
  return node->op->attributes().get<Dims>("perm") == Dims{0, 2, 1, 3} ? std::optional(node->inputs[0]) : std::nullopt;
}

/// Keys or values of (batch, heads, length, width) as they were before each head was repeated, if it was.
ValueId before_repeats(graph::Builder& graph, ValueId id) {
  const graph::Node* view = graph.producer(id);
  if (view == nullptr || !view->op->is_folded_view()) return id;
  const graph::Node* node = made_by(graph, view->inputs[0], "expand");
  if (node == nullptr || graph[node->inputs[0]].rank() != 5) return id;
  const graph::Lengths once = graph[node->inputs[0]].shape;
  const graph::Lengths& repeated = graph[node->outputs[0]].shape;
  const bool is_repeat = repeated.size() == 5 && once[2] == 1 && once[1] == repeated[1] &&
                         graph[id].shape == graph::Lengths{once[0], once[1] * repeated[2], once[3], once[4]};
  return is_repeat ? graph.add("squeeze", {node->inputs[0], graph.integers({2})}) : id;
}

/// Lets attention read its operands where they are, which spares copies of a whole cache of keys and values.
std::optional<ValueId> read_in_place(const Match& match) {
  graph::Rewriter& target = match.target();
  const graph::Node& node = match.node();
  graph::ValueIds inputs;
  for (const ValueId id : node.inputs) inputs.push_back(target.copy_of(id));
  const graph::ValueIds given = inputs;
  Dims heads_first;
  for (const int64_t index : {0, 1, 2}) {
    std::optional<ValueId> source = before_swap(target, inputs[index]);
    if (!source) continue;
    if (index > 0) source = before_repeats(target, *source);
    const std::optional<ValueId> earlier = before_swap(target, *source);
    inputs[index] = earlier.value_or(*source);
    if (!earlier) heads_first.push_back(index);
  }
  if (inputs == given) return std::nullopt;
  ops::Attributes attributes = node.op->attributes();
  if (!heads_first.empty()) attributes.set("heads_first", heads_first);
  return target.add("attention", inputs, attributes);
}

}  // namespace

Rule attention_rule() { return {"attention", attention(false), fuse_attention}; }

Rule rounded_attention_rule() { return {"attention", attention(true), fuse_attention}; }

Rule attention_layout_rule() {
  return {"attention_layout", op("attention", std::vector(3 + 2 * most_rounded_edits, any())), read_in_place};
}

}  // namespace serrate::passes
