#include "onnx/microsoft/attending.h"

#include <cmath>

#include "base/fail.h"
#include "onnx/context.h"

namespace serrate::onnx {

int64_t head_count(const NodeContext& node, std::string_view attribute) {
  const int64_t heads = node.attributes.get<int64_t>(attribute);
  if (heads < 1 || heads > INT32_MAX) {
    fail(ErrorKind::value, "expected 1 to {} as {}, got {}", INT32_MAX, attribute, heads);
  }
  return heads;
}

ValueId split_heads(NodeContext& node, ValueId x, int64_t heads, std::string_view what) {
  const graph::Type type = node.graph[x];
  if (type.rank() != 3 || type.shape[2].known().value_or(0) % heads != 0) {
    fail(ErrorKind::value, "expected {} of (batch, length, {} heads · width), got {}", what, heads, type.text());
  }
  const int64_t width = type.shape[2].known().value_or(0) / heads;
  return node.graph.add("reshape", {x, node.graph.integers({0, 0, heads, width > 0 ? width : -1})});
}

ValueId merge_heads(NodeContext& node, ValueId x) {
  const int64_t width = (node.graph[x].shape[2] * node.graph[x].shape[3]).known().value_or(0);
  return node.graph.add("reshape", {x, node.graph.integers({0, 0, width > 0 ? width : -1})});
}

ValueId swap_heads(NodeContext& node, ValueId x) { return permuted(node, x, {0, 2, 1, 3}); }

ValueId token_positions(NodeContext& node, ValueId x) {
  return unsqueezed(node, count_up(node, length_of(node, x, 1), "a length"), {0});
}

ValueId appended_to_cache(NodeContext& node, ValueId past, ValueId fresh, ValueId kept, ValueId total) {
  return node.graph.add("append_to_cache", {fresh, number_like(node, fresh, 0), kept, total, past});
}

Attending::Attending(NodeContext& node, ValueId queries, ValueId keys, ValueId values)
    : node_(node), queries_(queries), keys_(keys), values_(values), scale_(node.attributes.number("scale", 0)) {
  if (scale_ != 0) return;
  const int64_t width = node.graph[queries].shape[3].known().value_or(0);
  scale_ = width > 0 ? 1 / std::sqrt(static_cast<float>(width)) : 1;
  if (width > 0) return;
  const ValueId root = node.graph.add("sqrt", {in_float32(node, length_of(node, queries, 3))});
  queries_ = node.graph.add("div", {queries, root});
}

void Attending::cap(double limit) { edits_.push_back({"cap", limit}); }

void Attending::add(ValueId bias) {
  if (node_.graph[bias].rank() != 4) {
    fail(ErrorKind::value, "expected an attention_bias of (batch or 1, heads or 1, queries, keys), got {}",
         node_.graph[bias].text());
  }
  edits_.push_back({"add", 0, bias});
}

void Attending::penalise(double amount, ValueId shown, ValueId ends) {
  edits_.push_back({"penalty", amount, shown, ends});
}

void Attending::fill(double amount, ValueId shown, ValueId ends) { edits_.push_back({"fill", amount, shown, ends}); }

ValueId Attending::key_positions() const { return unsqueezed(node_, token_positions(node_, keys_), {0, 1}); }

/// Keys or values as (batch, heads, length, width), with each head repeated for the query heads that share it.
ValueId Attending::for_each_query_head(ValueId x) const {
  graph::Builder& graph = node_.graph;
  const graph::Expr wanted = graph[queries_].shape[2];
  const graph::Expr given = graph[x].shape[2];
  x = swap_heads(node_, x);
  if (wanted == given) return x;
  const ValueId heads = length_of(node_, queries_, 2);
  const ValueId group = graph.add("div", {heads, length_of(node_, x, 1)});
  const ValueId repeats = graph.add("concat", {group, graph.integers({1, 1})}, {{"axis", 0}});
  return reshaped(node_, graph.add("expand", {unsqueezed(node_, x, {2}), repeats}),
                  {length_of(node_, x, 0), heads, length_of(node_, x, 2), length_of(node_, x, 3)});
}

ValueId Attending::edited(ValueId scores, const Edit& edit) const {
  graph::Builder& graph = node_.graph;
  const ValueId amount = number_like(node_, scores, edit.amount);
  if (edit.kind == "add") return graph.add("add", {scores, edit.mask});
  if (edit.kind == "cap") return graph.add("mul", {graph.add("tanh", {graph.add("div", {scores, amount})}), amount});
  ValueId shown = edit.mask;
  if (edit.ends != graph::omitted) {
    const ValueId is_before = graph.add("less", {key_positions(), edit.ends});
    shown = shown == graph::omitted ? is_before : graph.add("and", {shown, is_before});
  }
  if (edit.kind == "fill") return graph.add("where", {shown, scores, amount});
  return graph.add("add", {scores, graph.add("where", {shown, number_like(node_, scores, 0), amount})});
}

ValueId Attending::scores() const {
  const ValueId columns = permuted(node_, for_each_query_head(keys_), {0, 1, 3, 2});
  ValueId scores = scaled(node_, node_.graph.add("matmul", {swap_heads(node_, queries_), columns}), scale_);
  for (const Edit& edit : edits_) scores = edited(scores, edit);
  return scores;
}

ValueId Attending::result() const {
  graph::Builder& graph = node_.graph;
  // The observer writes what it sees as standard nodes.
  if (node_.context.observer) {
    const ValueId weights = graph.add("softmax", {scores()}, {{"axis", 3}});
    return merge_heads(node_, swap_heads(node_, graph.add("matmul", {weights, for_each_query_head(values_)})));
  }
  ValueIds inputs = {queries_, keys_, values_};
  std::vector<std::string> kinds;
  std::vector<double> amounts;
  for (const Edit& edit : edits_) {
    for (const ValueId id : {edit.mask, edit.ends}) {
      inputs.push_back(id == graph::omitted ? id : permuted(node_, id, {0, 1, 3, 2}));
    }
    kinds.push_back(edit.kind);
    amounts.push_back(edit.amount);
  }
  ops::Attributes attributes = {{"scale", scale_}};
  if (!edits_.empty()) {
    attributes.set("edits", kinds);
    attributes.set("amounts", amounts);
  }
  return merge_heads(node_, graph.add("attention", inputs, attributes));
}

}  // namespace serrate::onnx
