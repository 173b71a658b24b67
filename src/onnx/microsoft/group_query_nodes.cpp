// GroupQueryAttention and RotaryEmbedding, which the genai builder writes for Llama and its like.

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/microsoft/attending.h"

namespace serrate::onnx {
namespace {

/// How many elements of a head a table of cosines rotates.
int64_t rotated_by_table(const NodeContext& node, size_t index) {
  const graph::Type table = node.type(index);
  if (table.rank() != 2) fail(ErrorKind::value, "expected angles of (positions, pairs), got {}", table.text());
  return 2 * table.shape[1].known().value_or(0);
}

/// Rotates (batch, length, heads, width) by the angles of its positions, which are (batch or 1, length). The cosines
/// are input `tables`, and the sines follow them.
ValueId rotated_at(NodeContext& node, ValueId x, ValueId positions, size_t tables, const ops::Attributes& attributes) {
  if (node.graph[positions].rank() != 2) {
    fail(ErrorKind::value, "expected position_ids of (batch, length), got {}", node.graph[positions].text());
  }
  const auto angles = [&](size_t index) {
    rotated_by_table(node, index);
    return in_float32(node, node.graph.add("gather", {node[index], positions}));
  };
  return node.graph.add("rotate_pairs", {x, angles(tables), angles(tables + 1)}, attributes);
}

/// Each entry of the batch has `seqlens_k + 1` tokens, of which the last ones are new. With 2 in the cache and 3 new
/// ones, the queries have the positions 2, 3 and 4, and see 3, 4 and 5 keys. A prompt that is shorter than the batch's
/// length is padded at its end, and the padding sees all real keys.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeContext& node)
      : node_(node),
        graph_(node.graph),
        heads_(head_count(node, "num_heads")),
        key_heads_(head_count(node, "kv_num_heads")),
        window_(node.attributes.integer("local_window_size", -1)),
        is_causal_(node.attributes.flag("causal", true)) {
    expect_inputs(node, query_counts + 1);
    if (heads_ % key_heads_ != 0) fail(ErrorKind::value, "{} heads of queries cannot share {}", heads_, key_heads_);
    if (window_ == 0 || window_ < -1 || (window_ > 0 && !is_causal_)) {
      fail(ErrorKind::value, "expected -1 as local_window_size, or with causal a positive size, got {}", window_);
    }
    for (const size_t index : {new_keys, past_keys, query_gains}) {
      if (node.has(index) == node.has(index + 1)) continue;
      fail(ErrorKind::value, "expected both of the inputs {} and {}, or neither", index, index + 1);
    }
  }

  ValueIds build() {
    const DType dtype = node_.type(0).dtype;
    const ValueIds operands = read_heads();
    counts_ = graph_.add("add", {for_each_entry(last_positions, operands[0]), integer(graph_, 1)});
    const ValueId queries = prepared(operands[0], query_gains, "q_norm_epsilon");
    const ValueId keys = cached(past_keys, prepared(operands[1], query_gains + 1, "k_norm_epsilon"));
    const ValueId values = cached(past_keys + 1, operands[2]);
    Attending attending(node_, queries, readable(keys), readable(values));
    if (const double cap = node_.attributes.number("softcap", 0); cap > 0) attending.cap(cap);
    if (node_.has(score_bias) || has_sinks()) attending.add(bias(queries, keys));
    const ValueId ends = key_ends(queries);
    const ValueId shown = window_ > 0 ? within_window(attending, ends) : graph::omitted;
    attending.fill(-std::numeric_limits<double>::infinity(), shown, ends);
    ValueIds results = {cast_to(node_, attending.result(), dtype), keys, values};
    if (node_.output_count > 3) results.push_back(cast_to(node_, reported_scores(attending, shown, ends), dtype));
    return results;
  }

 private:
  enum Input : size_t {
    new_keys = 1,
    past_keys = 3,
    last_positions = 5,
    total_length = 6,
    cosines = 7,
    given_positions = 9,
    score_bias = 10,
    sinks = 11,
    query_gains = 14,
    query_counts = 16,
  };

  ValueIds read_heads() const {
    if (node_.has(new_keys)) {
      return {split_heads(node_, float32_input(node_, 0), heads_, "queries"),
              split_heads(node_, float32_input(node_, 1), key_heads_, "keys"),
              split_heads(node_, float32_input(node_, 2), key_heads_, "values")};
    }
    const ValueId all =
        split_heads(node_, float32_input(node_, 0), heads_ + 2 * key_heads_, "queries, keys and values");
    return graph_.add(graph_.make("split", {{"num_outputs", 3}, {"axis", 2}}),
                      {all, graph_.integers({heads_, key_heads_, key_heads_})});
  }

  /// An input with one integer for each entry of the batch, as int64 of (batch, 1).
  ValueId for_each_entry(Input input, ValueId like) const {
    if (!is_integer(node_.type(input).dtype)) {
      fail(ErrorKind::type, "expected integers as input {}, got {}", size_t{input}, node_.type(input).text());
    }
    return reshaped(node_, cast_to(node_, node_[input], DType::int64),
                    {length_of(node_, like, 0), graph_.integers({1})});
  }

  /// How many tokens of each entry come before those of `x`.
  ValueId earlier(ValueId x) const {
    if (node_.has(query_counts)) return graph_.add("sub", {counts_, for_each_entry(query_counts, x)});
    // An entry without any token gets a negative number, which the cache refuses.
    const ValueId real = graph_.add("max", {counts_, integer(graph_, 1)});
    return graph_.add("sub", {counts_, graph_.add("min", {real, length_of(node_, x, 1)})});
  }

  ValueId positions(ValueId x) const { return graph_.add("add", {earlier(x), token_positions(node_, x)}); }

  /// A prompt counts on from the very first of the given positions.
  ValueId rotary_positions(ValueId x) const {
    if (!node_.has(given_positions)) return positions(x);
    const ValueId given = cast_to(node_, node_[given_positions], DType::int64);
    if (node_.has(query_counts)) return given;
    const ValueId first = graph_.add("gather", {flattened(node_, given), integer(graph_, 0)});
    const ValueId is_prompt = graph_.add("equal", {length_of(node_, x, 1), total()});
    return graph_.add("where", {is_prompt, graph_.add("add", {token_positions(node_, x), first}), given});
  }

  /// Queries or keys after their norm and their rotation.
  ValueId prepared(ValueId x, size_t gains, std::string_view epsilon) const {
    const ops::Attributes& attributes = node_.attributes;
    if (node_.has(gains)) {
      const double amount = attributes.number(epsilon, attributes.number("qk_norm_epsilon", 1e-6F));
      x = standard(node_, "RMSNormalization", {x, float32_input(node_, gains)}, {{"epsilon", amount}})[0];
    }
    if (!attributes.flag("do_rotary")) return x;
    return rotated_at(node_, x, rotary_positions(x), cosines,
                      {{"interleaved", attributes.integer("rotary_interleaved", 0)},
                       {"rotary_embedding_dim", rotated_by_table(node_, cosines)}});
  }

  ValueId total() const { return as_scalar(graph_, node_[total_length], DType::int64, "total_sequence_length"); }

  ValueId cached(size_t past, ValueId fresh) const {
    return appended_to_cache(node_, optional_input(node_, past), cast_to(node_, fresh, node_.type(0).dtype),
                             without_axis(node_, earlier(fresh), 1), total());
  }

  /// A sink takes a share of the softmax and adds nothing. So it is a first key whose value is zero.
  bool has_sinks() const { return node_.has(sinks) || node_.attributes.flag("smooth_softmax"); }

  /// `value` broadcast to the shape of `like`, but for a length of 1 on that axis.
  ValueId one_more(ValueId value, ValueId like, int64_t axis) const {
    ValueIds lengths;
    for (int64_t k = 0; k < 4; ++k) lengths.push_back(k == axis ? graph_.integers({1}) : length_of(node_, like, k));
    return graph_.add("expand", {value, graph_.add("concat", lengths, {{"axis", 0}})});
  }

  ValueId readable(ValueId cache) const {
    ValueId x = in_float32(node_, cache);
    if (has_sinks()) x = graph_.add("concat", {one_more(number_like(node_, x, 0), x, 2), x}, {{"axis", 2}});
    return swap_heads(node_, x);
  }

  /// What is added to the scores of the whole cache, and of the sink.
  ValueId bias(ValueId queries, ValueId cache) const {
    const ValueId room = length_of(node_, cache, 2);
    const ValueId zero = number_like(node_, queries, 0);
    const auto zeros = [&](ValueId rows, ValueId columns) {
      return graph_.add("expand", {zero, graph_.add("concat", {rows, columns}, {{"axis", 0}})});
    };
    ValueId all = zeros(graph_.integers({1, 1, 1}), room);
    if (node_.has(score_bias)) {
      // It is as long as the tokens are, and the cache may be longer.
      ValueId given = float32_input(node_, score_bias);
      if (graph_[given].rank() != 4) return given;
      given = slice_along(graph_, given, 3, integer(graph_, 0), as_scalar(node_, room));
      const ValueId rows = graph_.add("shape", {given}, {{"start", 0}, {"end", 3}});
      require(node_, graph_.add("not", {graph_.add("less", {length_of(node_, given, 3), total()})}),
              "expected attention_bias to cover total_sequence_length keys");
      const ValueId rest = zeros(rows, graph_.add("sub", {room, length_of(node_, given, 3)}));
      all = reshaped(node_, graph_.add("concat", {given, rest}, {{"axis", 3}}), {rows, room});
    }
    if (!has_sinks()) return all;
    ValueId first = zero;
    if (node_.has(sinks)) {
      first = reshaped(node_, float32_input(node_, sinks), {graph_.integers({1, heads_, 1, 1})});
      all = graph_.add("expand", {all, graph_.integers({heads_, 1, 1})});
    }
    return graph_.add("concat", {one_more(first, all, 3), all}, {{"axis", 3}});
  }

  /// How many keys each query sees, with the sink, as (batch, 1, length or 1, 1).
  ValueId key_ends(ValueId queries) const {
    ValueId ends = counts_;
    if (is_causal_) ends = graph_.add("min", {graph_.add("add", {positions(queries), integer(graph_, 1)}), counts_});
    if (has_sinks()) ends = graph_.add("add", {ends, integer(graph_, 1)});
    return unsqueezed(node_, ends, {1, 3});
  }

  ValueId within_window(const Attending& attending, ValueId ends) const {
    const ValueId starts = graph_.add("sub", {ends, integer(graph_, std::min(window_, symbolic::longest))});
    const ValueId shown = graph_.add("not", {graph_.add("less", {attending.key_positions(), starts})});
    if (!has_sinks()) return shown;
    return graph_.add("or", {shown, graph_.add("less", {attending.key_positions(), integer(graph_, 1)})});
  }

  /// The scores or the weights of the real keys, with 0 for those that are hidden.
  ValueId reported_scores(const Attending& attending, ValueId shown, ValueId ends) const {
    const int64_t stage = node_.attributes.integer("qk_output", 0);
    if (stage != 1 && stage != 2) fail(ErrorKind::value, "output_qk needs 1 or 2 as qk_output, got {}", stage);
    ValueId scores = attending.scores();
    if (stage == 2) scores = graph_.add("softmax", {scores}, {{"axis", 3}});
    for (const ValueId flags : {shown, graph_.add("less", {attending.key_positions(), ends})}) {
      if (flags != graph::omitted) scores = graph_.add("where", {flags, scores, number_like(node_, scores, 0)});
    }
    const ValueId first = integer(graph_, has_sinks() ? 1 : 0);
    return slice_along(graph_, scores, 3, first, graph_.add("add", {first, total()}));
  }

  NodeContext& node_;
  graph::Builder& graph_;
  int64_t heads_;
  int64_t key_heads_;
  int64_t window_;
  bool is_causal_;
  /// All the tokens of each entry, as int64 of (batch, 1).
  ValueId counts_ = graph::omitted;
};

ValueIds group_query_attention(NodeContext& node) { return GroupQueryAttention(node).build(); }

std::string lacks_kind_of_cache(const FileNode& node) {
  for (const char* attribute : {"k_quant_type", "v_quant_type"}) {
    const auto* kind = node.attributes.find<std::string>(attribute);
    if (kind != nullptr && *kind != "NONE") return fmt::format("a quantised cache ({}) of {}", attribute, node.type);
  }
  for (const char* attribute : {"kv_cache_bit_width", "sliding_window_cache"}) {
    const auto* setting = node.attributes.find<int64_t>(attribute);
    if (setting != nullptr && *setting != 0) return fmt::format("{} = {} of {}", attribute, *setting, node.type);
  }
  const std::string scales = lacking_input(node, 12, "k_scale");
  return scales.empty() ? lacking_input(node, 13, "v_scale") : scales;
}

/// One position alone is that of the first token.
ValueIds rotary_embedding_at_positions(NodeContext& node) {
  expect_inputs(node, 4);
  const graph::Type type = node.type(0);
  const int64_t turned = node.attributes.integer("rotary_embedding_dim", 0);
  ValueId x = float32_input(node, 0);
  if (type.rank() == 4) {
    x = swap_heads(node, x);
  } else if (turned != 0 || node.attributes.integer("num_heads", 0) != 0) {
    x = split_heads(node, x, head_count(node, "num_heads"), "an input");
  } else {
    const int64_t width = rotated_by_table(node, 2);
    const int64_t size = type.rank() == 3 ? type.shape[2].known().value_or(0) : 0;
    if (width == 0 || size < width) {
      fail(ErrorKind::value, "without num_heads, angles of {} do not tell the heads of {}", node.type(2).text(),
           type.text());
    }
    x = split_heads(node, x, size / width, "an input");
  }
  ValueId positions = node[1];
  if (node.type(1).rank() < 2) {
    const ValueId first = as_scalar(node.graph, positions, DType::int64, "first position");
    positions = node.graph.add("add", {token_positions(node, x), first});
  }
  x = rotated_at(node, x, positions, 2,
                 {{"interleaved", node.attributes.integer("interleaved", 0)}, {"rotary_embedding_dim", turned}});
  return {cast_to(node, type.rank() == 4 ? swap_heads(node, x) : merge_heads(node, x), type.dtype)};
}

/// ONNX Runtime reads the scale and does nothing with it, so there is no telling what another one should mean.
std::string lacks_rotary_scale(const FileNode& node) {
  const auto* scale = node.attributes.find<double>("scale");
  return scale != nullptr && *scale != 1 ? fmt::format("a scale other than 1 of {}", node.type) : "";
}

}  // namespace

Translations group_query_nodes() {
  return {
      {"com.microsoft::GroupQueryAttention",
       "",
       "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads "
       "q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap "
       "v_quant_type",
       group_query_attention,
       {},
       lacks_kind_of_cache},
      {"com.microsoft::RotaryEmbedding",
       "",
       "interleaved is_packed_batching num_heads rotary_embedding_dim scale",
       rotary_embedding_at_positions,
       {},
       lacks_rotary_scale},
  };
}

}  // namespace serrate::onnx
