// Layers of language models: gated activations, experts and linear attention.

#include "base/fail.h"
#include "base/types.h"
#include "onnx/control/loops.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

/// `activation` of input 0, times input 1.
ValueIds gated_unit(NodeContext& node, std::string_view activation, const ops::Attributes& settings) {
  expect_inputs(node, 2);
  expect_floats(node, 0);
  const graph::Type gate = node.type(0);
  const graph::Type value = node.type(1);
  const auto may_agree = [](const graph::Expr& a, const graph::Expr& b) { return !provably_different(a, b); };
  if (gate.dtype != value.dtype || !std::ranges::equal(gate.shape, value.shape, may_agree)) {
    fail(ErrorKind::value, "expected a gate and a value of one type and shape, got {} and {}", gate.text(),
         value.text());
  }
  const ValueId open = node.graph.add(activation, {widened(node, node[0])}, settings);
  return {cast_to(node, node.graph.add("mul", {open, widened(node, node[1])}), gate.dtype)};
}

ValueIds swish_gated(NodeContext& node) {
  return gated_unit(node, "swish", {{"alpha", node.attributes.number("alpha", 1)}});
}

ValueIds gelu_gated(NodeContext& node) {
  return gated_unit(node, node.attributes.choice("approximate", {"none", "tanh"}) == 0 ? "gelu" : "gelu_tanh", {});
}

ValueIds grouped_product(NodeContext& node) {
  graph::Builder& graph = node.graph;
  expect_inputs(node, 4);
  expect_floats(node, 0);
  ValueId weights = widened(node, node[1]);
  if (node.attributes.flag("transB")) weights = graph.add("transpose", {weights}, {{"perm", Dims{0, 2, 1}}});
  const ValueId groups = cast_to(node, as_indices(node, node[2]), DType::int64);
  ValueId y = graph.add("grouped_matmul", {widened(node, node[0]), weights, groups});
  if (node.has(3)) {
    const ValueId bias = reshaped(node, node[3], {length_of(node, weights, 0), length_of(node, weights, 2)});
    y = graph.add("add", {y, graph.add("gather", {widened(node, bias), groups})});
  }
  return {cast_to(node, y, node.type(0).dtype)};
}

/// A loop over the tokens. Each operand becomes (batch, token, head of the state, rows, columns), so that one token of
/// it multiplies the state (batch, head, key, value) as it is.
class LinearAttention {
 public:
  explicit LinearAttention(NodeContext& node)
      : node_(node), graph_(node.graph), key_heads_(count("kv_num_heads")), query_heads_(count("q_num_heads")) {
    expect_inputs(node, 6);
    heads_ = node.attributes.integer("v_num_heads", 0) == 0 ? key_heads_ : count("v_num_heads");
    if (query_heads_ % key_heads_ != 0 || heads_ % key_heads_ != 0 || std::min(heads_, query_heads_) != key_heads_) {
      fail(ErrorKind::value, "{} heads of queries and {} of values cannot share {} of keys", query_heads_, heads_,
           key_heads_);
    }
    const size_t rule = node.attributes.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
    if (node.has(4) != (rule < 2) || node.has(5) != (rule % 2 == 0)) {
      fail(ErrorKind::value, "expected a decay just for a gated update_rule, and a beta just for one with a delta");
    }
  }

  ValueIds build() {
    const ValueId one = graph_.integers({1});
    const ValueId key_width = width_of(1, key_heads_);
    const ValueId value_width = width_of(2, heads_);
    keys_ = for_each_head(split(1, key_heads_, one, key_width));
    queries_ = for_each_head(split(0, key_heads_, graph_.integers({query_heads_ / key_heads_}), key_width));
    values_ = split(2, heads_, one, value_width);
    if (node_.has(4)) decays_ = graph_.add("exp", {split(4, heads_, width_of(4, heads_), one)});
    if (node_.has(5)) rates_ = unsqueezed(node_, operand(5), {3, 4});

    const ValueIds lengths{length_of(node_, node_[0], 0), graph_.integers({heads_}), key_width, value_width};
    const ValueId zero = scalar(node_, DType::float32, 0);
    const ValueId first = node_.has(3) ? reshaped(node_, cast_to(node_, node_[3], DType::float32), lengths)
                                       : graph_.add("expand", {zero, graph_.add("concat", lengths, {{"axis", 0}})});
    // The loop has a stack to give, however few outputs the node names.
    node_.output_count = std::max<size_t>(node_.output_count, 2);
    const Iteration start{node_.scope.level(), integer(graph_, 0), scalar(node_, DType::boolean, 1), {first}, "token"};
    const ValueIds loop = add_loop(node_, length_along(graph_, node_[0], 1), start,
                                   [&](const Iteration& iteration) { return step(iteration); });

    const DType state_type = node_.type(node_.has(3) ? 3 : 0).dtype;
    const ValueId width = graph_.add("mul", {graph_.integers({std::max(heads_, query_heads_)}), value_width});
    const ValueId y = with_scale(by_token(loop[1], {width}), key_width);
    ValueIds results{cast_to(node_, y, node_.type(0).dtype), cast_to(node_, loop[0], state_type)};
    if (gives_states()) {
      results.push_back(cast_to(node_, by_token(loop[2], {lengths.begin() + 1, lengths.end()}), state_type));
    }
    return results;
  }

 private:
  int64_t count(std::string_view attribute) const {
    const int64_t heads = node_.attributes.get<int64_t>(attribute);
    if (heads < 1) fail(ErrorKind::value, "expected at least 1 as {}, got {}", attribute, heads);
    return heads;
  }

  bool gives_states() const { return node_.output_count > 2; }

  ValueId operand(size_t index) {
    if (!is_float(node_.type(index).dtype) || node_.type(index).rank() != 3) {
      fail(ErrorKind::type, "expected floats with 3 axes as input {}, got {}", index, node_.type(index).text());
    }
    return cast_to(node_, node_[index], DType::float32);
  }

  ValueId width_of(size_t index, int64_t heads) {
    return graph_.add("div", {length_of(node_, operand(index), 2), graph_.integers({heads})});
  }

  /// With the query's batch and tokens, and then these lengths.
  ValueId per_token(ValueId x, ValueIds lengths) {
    lengths.insert(lengths.begin(), {length_of(node_, node_[0], 0), length_of(node_, node_[0], 1)});
    return reshaped(node_, x, lengths);
  }

  ValueId split(size_t index, int64_t heads, ValueId rows, ValueId columns) {
    return per_token(operand(index), {graph_.integers({heads}), rows, columns});
  }

  /// Repeats each head of keys or queries for the heads of values that share it.
  ValueId for_each_head(ValueId x) {
    if (heads_ == key_heads_) return x;
    const ValueId repeated = graph_.add("expand", {x, graph_.integers({heads_ / key_heads_, 1})});
    return per_token(repeated, {graph_.integers({heads_, 1}), length_of(node_, x, 4)});
  }

  ValueId by_token(ValueId stack, const ValueIds& lengths) {
    return per_token(graph_.add("transpose", {stack}, {{"perm", Dims{1, 0, 2, 3, 4}}}), lengths);
  }

  ValueId with_scale(ValueId y, ValueId key_width) {
    if (const double scale = node_.attributes.number("scale", 0); scale != 0) return scaled(node_, y, scale);
    return graph_.add("div", {y, graph_.add("sqrt", {cast_to(node_, key_width, DType::float32)})});
  }

  ValueIds step(const Iteration& iteration) const {
    graph::Builder& body = iteration.level.graph;
    const auto token_of = [&](ValueId all) {
      return body.add("gather", {iteration.level.bring(node_.scope.level(), all), iteration.number}, {{"axis", 1}});
    };
    ValueId state = iteration.carried[0];
    if (node_.has(4)) state = body.add("mul", {state, token_of(decays_)});
    const ValueId key = token_of(keys_);
    ValueId update = token_of(values_);
    if (node_.has(5)) {
      update = body.add("mul", {body.add("sub", {update, body.add("matmul", {key, state})}), token_of(rates_)});
    }
    const ValueId column = body.add("transpose", {key}, {{"perm", Dims{0, 1, 3, 2}}});
    state = body.add("add", {state, body.add("mul", {column, update})});
    ValueIds results{iteration.goes_on, state, body.add("matmul", {token_of(queries_), state})};
    if (gives_states()) results.push_back(state);
    return results;
  }

  NodeContext& node_;
  graph::Builder& graph_;
  int64_t key_heads_;
  int64_t query_heads_;
  /// Those of the values and of the state.
  int64_t heads_ = 0;
  ValueId queries_ = graph::omitted;
  ValueId keys_ = graph::omitted;
  ValueId values_ = graph::omitted;
  ValueId decays_ = graph::omitted;
  ValueId rates_ = graph::omitted;
};

ValueIds linear_attention(NodeContext& node) { return LinearAttention(node).build(); }

}  // namespace

Translations language_nodes() {
  return {
      {"GeGLU", "", "approximate", gelu_gated},
      {"GroupedMatMul", "", "transB", grouped_product},
      {"LinearAttention", "", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention},
      {"SwiGLU", "", "alpha", swish_gated},
  };
}

}  // namespace serrate::onnx
