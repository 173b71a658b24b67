// Attention and RotaryEmbedding. Attention is spelt out here, in the form that fusion makes one node of.

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"
#include "onnx/scope.h"

namespace serrate::onnx {
namespace {

constexpr double unbounded = std::numeric_limits<double>::infinity();

ValueId swap_heads_and_tokens(NodeContext& node, ValueId x) {
  return node.graph.add("transpose", {x}, {{"perm", Dims{0, 2, 1, 3}}});
}

/// The lengths of the axes from `first` up to `end`, as a vector.
ValueId lengths_of(NodeContext& node, ValueId x, int64_t first, int64_t end) {
  return node.graph.add("shape", {x}, {{"start", first}, {"end", end}});
}

ValueId joined(NodeContext& node, ValueIds pieces, int64_t axis = 0) {
  return node.graph.add("concat", std::move(pieces), {{"axis", axis}});
}

/// An input of (batch, length, heads · width) or (batch, heads, length, width) in the second form.
ValueId with_heads(NodeContext& node, size_t index, std::string_view attribute) {
  const graph::Type type = node.type(index);
  if (!is_float(type.dtype) || type.rank() < 3 || type.rank() > 4 || type.rank() != node.type(0).rank()) {
    fail(ErrorKind::type, "expected floats with 3 or 4 axes, as many as input 0 has, as input {}, got {}", index,
         type.text());
  }
  if (type.rank() == 4) return node[index];
  const int64_t heads = node.attributes.get<int64_t>(attribute);
  if (heads < 1 || type.shape[2].known().value_or(0) % heads != 0) {
    fail(ErrorKind::value, "{} is {}, which does not divide the last axis of {}", attribute, heads, type.text());
  }
  const ValueId split = node.graph.add("reshape", {node[index], node.graph.integers({0, 0, heads, -1})});
  return swap_heads_and_tokens(node, split);
}

/// The other way, if input 0 came without an axis of heads.
ValueId like_first_input(NodeContext& node, ValueId y) {
  y = cast_to(node, y, node.type(0).dtype);
  if (node.type(0).rank() == 4) return y;
  return node.graph.add("reshape", {swap_heads_and_tokens(node, y), node.graph.integers({0, 0, -1})});
}

class AttentionNode {
 public:
  explicit AttentionNode(NodeContext& node)
      : node_(node),
        graph_(node.graph),
        queries_(with_heads(node, 0, "q_num_heads")),
        keys_(after_past(4, with_heads(node, 1, "kv_num_heads"))),
        values_(after_past(5, with_heads(node, 2, "kv_num_heads"))),
        computed_(node.type(0).dtype == DType::float64 ? DType::float64 : DType::float32) {
    if (node.has(4) != node.has(5)) fail(ErrorKind::value, "expected both past keys and past values, or neither");
    if (node.has(4) && node.has(6)) fail(ErrorKind::value, "expected either past keys or nonpad_kv_seqlen, not both");
  }

  ValueIds build() {
    const int64_t stage = node_.attributes.integer("qk_matmul_output_mode", 0);
    if (stage < 0 || stage > 3) fail(ErrorKind::value, "expected 0 to 3 as qk_matmul_output_mode, got {}", stage);
    const ValueId products = scaled_products();
    // The cap comes before the mask, or it would lift hidden keys back into view.
    const ValueId limited = capped(products);
    const ValueId scores = modified(hide(add_mask(limited)), "score_mod");
    const ValueId weights = modified(softmax(scores), "prob_mod");
    const ValueId mixed = graph_.add("matmul", {weights, for_each_head(values_)});
    // This refuses keys or a mask that would broadcast the queries.
    const ValueId y = reshaped(node_, mixed, {lengths_of(node_, queries_, 0, 3), lengths_of(node_, values_, 3, 4)});
    const ValueIds stages = {products, limited, scores, weights};
    return {like_first_input(node_, y), keys_, values_, cast_to(node_, stages[stage], node_.type(0).dtype)};
  }

 private:
  ValueId number(double value) { return scalar(node_, computed_, value); }
  ValueId after_past(size_t index, ValueId x) { return node_.has(index) ? joined(node_, {node_[index], x}, 2) : x; }

  /// Keys or values, with each head repeated for the group of query heads that shares it.
  ValueId for_each_head(ValueId x) {
    x = cast_to(node_, x, computed_);
    const graph::Expr wanted = graph_[queries_].shape[1];
    const graph::Expr given = graph_[x].shape[1];
    if (wanted == given) return x;
    if (given == 0 || (given.is_constant() && wanted.known().value_or(0) % given.constant() != 0)) {
      fail(ErrorKind::value, "{} heads of queries cannot share {} of keys and values", wanted.text(), given.text());
    }
    const ValueId heads = lengths_of(node_, queries_, 1, 2);
    const ValueId group = graph_.add("div", {heads, lengths_of(node_, x, 1, 2)});
    const ValueId apart = graph_.add("unsqueeze", {x, graph_.integers({2})});
    const ValueId repeated = graph_.add("expand", {apart, joined(node_, {group, graph_.integers({1, 1})})});
    return reshaped(node_, repeated, {lengths_of(node_, x, 0, 1), heads, lengths_of(node_, x, 2, 4)});
  }

  ValueId scaled_products() {
    const ValueId columns = graph_.add("transpose", {for_each_head(keys_)}, {{"perm", Dims{0, 1, 3, 2}}});
    const ValueId products = graph_.add("matmul", {cast_to(node_, queries_, computed_), columns});
    if (node_.attributes.has("scale")) return scaled(node_, products, node_.attributes.get<double>("scale"));
    const ValueId width = cast_to(node_, lengths_of(node_, queries_, 3, 4), computed_);
    return graph_.add("div", {products, graph_.add("sqrt", {width})});
  }

  /// What one of FlexAttention's graphs makes of the scores or the weights, if the node has it.
  ValueId modified(ValueId x, std::string_view attribute) {
    const FileGraph* change = node_.proto.graph(attribute);
    if (change == nullptr) return x;
    const ValueId given = cast_to(node_, x, type_attribute(node_, "softmax_precision", computed_));
    const ValueIds results = node_.scope.import_inner(node_.scope.level(), *change, {given}, attribute);
    if (results.size() != 1 || is_object(results[0]) || graph_[results[0]].rank() != 4) {
      fail(ErrorKind::value, "expected its {} to give one tensor with 4 axes", attribute);
    }
    return cast_to(node_, results[0], computed_);
  }

  bool has_numeric_mask() const { return node_.has(3) && node_.type(3).dtype != DType::boolean; }

  /// From opset 24 a mask may stop short of the keys, and hides the rest.
  ValueId mask() {
    const bool is_numeric = has_numeric_mask();
    const ValueId given = is_numeric ? cast_to(node_, node_[3], computed_) : node_[3];
    const auto last = static_cast<int64_t>(graph_[given].rank()) - 1;
    if (last > 3) fail(ErrorKind::type, "expected a mask of at most 4 axes, got {}", node_.type(3).text());
    if (node_.opset < 24 || last < 0) return given;
    const ValueId keys = lengths_of(node_, keys_, 2, 3);
    const ValueId others = lengths_of(node_, given, 0, last);
    const ValueId count =
        graph_.add("max", {graph_.add("sub", {keys, lengths_of(node_, given, last, 4)}), graph_.integers({0})});
    const ValueId hidden = is_numeric ? number(-unbounded) : scalar(node_, DType::boolean, 0);
    const ValueId rest = graph_.add("expand", {hidden, joined(node_, {others, count})});
    return reshaped(node_, joined(node_, {given, rest}, last), {others, keys});
  }

  ValueId add_mask(ValueId scores) { return has_numeric_mask() ? graph_.add("add", {scores, mask()}) : scores; }

  double cap() const { return node_.attributes.number("softcap", 0); }

  ValueId capped(ValueId scores) {
    if (!(cap() > 0)) return scores;
    return graph_.add("mul", {graph_.add("tanh", {graph_.add("div", {scores, number(cap())})}), number(cap())});
  }

  ValueId positions(ValueId x) {
    const ValueId length = graph_.add("gather", {graph_.add("shape", {x}), scalar(node_, DType::int64, 2)});
    return graph_.add("range", {scalar(node_, DType::int64, 0), length, scalar(node_, DType::int64, 1)});
  }

  /// How many keys are real, for each item of the batch.
  ValueId key_counts() {
    return reshaped(node_, cast_to(node_, node_[6], DType::int64),
                    {lengths_of(node_, queries_, 0, 1), graph_.integers({1, 1, 1})});
  }

  /// Where each query stands among the keys: after the past ones, or so that the last query meets the last real key.
  ValueId query_positions() {
    const ValueId own = graph_.add("unsqueeze", {positions(queries_), graph_.integers({1})});
    if (node_.has(4)) return graph_.add("add", {own, lengths_of(node_, node_[4], 2, 3)});
    if (!node_.has(6)) return own;
    return graph_.add("add", {own, graph_.add("sub", {key_counts(), lengths_of(node_, queries_, 2, 3)})});
  }

  /// How far a query sees on one side, or -1 for no bound.
  int64_t band(std::string_view attribute) const {
    const int64_t size = node_.attributes.integer(attribute, -1);
    if (size < -1) fail(ErrorKind::value, "expected -1 or more as {}, got {}", attribute, size);
    return std::min(size, symbolic::longest);
  }

  /// Gives -inf to the keys that a mask of bools, causality, the band or the count of real keys hides.
  ValueId hide(ValueId scores) {
    ValueId shown = graph::omitted;
    const auto require = [&](ValueId flags) {
      shown = shown == graph::omitted ? flags : graph_.add("and", {shown, flags});
    };
    if (node_.has(3) && !has_numeric_mask()) require(mask());
    if (node_.attributes.flag("is_causal")) require(graph_.add("less_equal", {positions(keys_), query_positions()}));
    if (const int64_t left = band("left_window_size"); left >= 0) {
      require(graph_.add("less_equal",
                         {query_positions(), graph_.add("add", {positions(keys_), graph_.integers({left})})}));
    }
    if (const int64_t right = band("right_window_size"); right >= 0) {
      require(graph_.add("less_equal",
                         {graph_.add("sub", {positions(keys_), graph_.integers({right})}), query_positions()}));
    }
    if (node_.has(6)) require(graph_.add("less", {positions(keys_), key_counts()}));
    if (shown == graph::omitted) return scores;
    return graph_.add("add", {scores, graph_.add("where", {shown, number(0), number(-unbounded)})});
  }

  /// A query that sees no key gets weights of 0.
  ValueId softmax(ValueId scores) {
    const ValueId weights = graph_.add("softmax", {scores}, {{"axis", 3}});
    if (!node_.has(3) && !node_.has(6) && band("left_window_size") < 0) return weights;
    const ValueId most = graph_.add("reduce_max", {scores, graph_.integers({3})}, {{"keepdims", 1}});
    return graph_.add("where", {graph_.add("equal", {most, number(-unbounded)}), number(0), weights});
  }

  NodeContext& node_;
  graph::Builder& graph_;
  // Each is (batch, heads, length, width).
  ValueId queries_;
  ValueId keys_;
  ValueId values_;
  DType computed_;
};

ValueIds attention(NodeContext& node) { return AttentionNode(node).build(); }

ValueIds flex_attention(NodeContext& node) {
  expect_inputs(node, 3);
  if (node.type(0).rank() != 4) fail(ErrorKind::type, "expected 4 axes as input 0, got {}", node.type(0).text());
  return {attention(node)[0]};
}

ValueIds rotary_embedding(NodeContext& node) {
  graph::Builder& graph = node.graph;
  const ValueId heads = with_heads(node, 0, "num_heads");
  const DType computed = node.type(0).dtype == DType::float64 ? DType::float64 : DType::float32;
  const ValueId x = cast_to(node, swap_heads_and_tokens(node, heads), computed);
  const auto for_each_token = [&](ValueId table) {
    const ValueId rows = node.has(3) ? graph.add("gather", {table, node[3]}) : table;
    const ValueId shape = joined(node, {lengths_of(node, x, 0, 2), graph.integers({1})});
    return graph.add("expand", {cast_to(node, rows, computed), shape});
  };
  node.attributes.erase("num_heads");
  const ValueId y = graph.add("rotate_pairs", {x, for_each_token(node[1]), for_each_token(node[2])}, node.attributes);
  return {like_first_input(node, swap_heads_and_tokens(node, y))};
}

}  // namespace

Translations attention_nodes() {
  return {
      {"Attention",
       "",
       "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
       "softmax_precision",
       attention,
       {6}},
      {"ai.onnx.preview::FlexAttention", "", "prob_mod scale score_mod softmax_precision", flex_attention},
      {"RotaryEmbedding", "rotate_pairs", "interleaved num_heads rotary_embedding_dim", rotary_embedding, {3}},
  };
}

}  // namespace serrate::onnx
