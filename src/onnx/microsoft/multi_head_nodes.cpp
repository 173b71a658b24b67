// Attention, QAttention and MultiHeadAttention, as ONNX Runtime's optimiser writes them for BERT, GPT-2 and Whisper.

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/microsoft/attending.h"

namespace serrate::onnx {
namespace {

/// The masks of these operators. `past` is how many keys come before those of the node's own tokens, as a vector.
class PaddingMasks {
 public:
  PaddingMasks(NodeContext& node, Attending& attending, ValueId queries, ValueId keys, ValueId past)
      : node_(node), graph_(node.graph), attending_(attending), queries_(queries), keys_(keys), past_(past) {}

  void apply(ValueId bias, ValueId mask) {
    if (bias != graph::omitted) attending_.add(in_float32(node_, bias));
    if (mask != graph::omitted) hide_padding(mask);
    if (node_.attributes.flag("unidirectional")) hide_future();
  }

 private:
  void penalise(ValueId shown, ValueId ends) {
    attending_.penalise(node_.attributes.number("mask_filter_value", -10000), shown, ends);
  }

  void hide_padding(ValueId mask) {
    const graph::Type type = graph_[mask];
    if (!is_integer(type.dtype) || type.rank() < 1 || type.rank() > 4) {
      fail(ErrorKind::type, "expected integers with 1 to 4 axes as the mask, got {}", type.text());
    }
    if (type.rank() == 1) return hide_outside_bounds(cast_to(node_, mask, DType::int64));
    if (type.rank() == 4) {
      // It is cut out of a square for the longest sequence.
      const ValueId total = as_scalar(node_, length_of(node_, keys_, 1));
      mask = slice_along(graph_, slice_along(graph_, mask, 2, as_scalar(node_, past_), total), 3, integer(graph_, 0),
                         total);
    }
    const ValueId shown = graph_.add("greater", {mask, number_like(node_, mask, 0)});
    penalise(type.rank() == 4 ? shown : unsqueezed(node_, shown, axes_from(1, 5 - type.rank())), graph::omitted);
  }

  /// A vector has each entry's end. If it has two numbers for each entry, the starts follow. With three for each and
  /// two more, what follows is for a GPU's kernel, and says nothing new.
  void hide_outside_bounds(ValueId bounds) {
    const ValueId batch = length_of(node_, queries_, 0);
    const ValueId count = length_of(node_, bounds, 0);
    const auto for_each_entry = [&](ValueId x) { return reshaped(node_, x, {batch, graph_.integers({1, 1, 1})}); };
    if (graph_[bounds].shape[0] == graph_[queries_].shape[0]) return penalise(graph::omitted, for_each_entry(bounds));
    const auto counts = [&](int64_t each, int64_t more) {
      const ValueId all = graph_.add("add", {graph_.add("mul", {batch, integer(graph_, each)}), integer(graph_, more)});
      return graph_.add("equal", {count, all});
    };
    require(node_, graph_.add("or", {graph_.add("or", {counts(1, 0), counts(2, 0)}), counts(3, 2)}),
            "expected a mask of one axis to have batch, 2 · batch or 3 · batch + 2 numbers");
    const ValueId entries = count_up(node_, batch, "a batch size");
    const ValueId has_starts = cast_to(node_, counts(2, 0), DType::int64);
    const ValueId places = graph_.add("add", {entries, graph_.add("mul", {batch, has_starts})});
    const ValueId starts = graph_.add("mul", {graph_.add("gather", {bounds, places}), has_starts});
    const ValueId is_early = graph_.add("less", {attending_.key_positions(), for_each_entry(starts)});
    penalise(graph_.add("not", {is_early}), for_each_entry(graph_.add("gather", {bounds, entries})));
  }

  void hide_future() {
    const ValueId counts = graph_.add("add", {token_positions(node_, queries_), integer(graph_, 1)});
    // The last query sees all keys, even if there are more new keys than queries.
    const ValueId ends = graph_.add("where", {graph_.add("less", {counts, length_of(node_, queries_, 1)}),
                                              graph_.add("add", {counts, past_}), length_of(node_, keys_, 1)});
    attending_.fill(std::numeric_limits<float>::lowest(), graph::omitted, unsqueezed(node_, ends, {0, 3}));
  }

  NodeContext& node_;
  graph::Builder& graph_;
  Attending& attending_;
  ValueId queries_;
  ValueId keys_;
  ValueId past_;
};

/// Keys or values after those of earlier calls. Both are (batch, heads, length, width).
struct CachedHeads {
  /// What the next call is given.
  ValueId present;
  /// The part of that which holds tokens.
  ValueId filled;
};

/// With `kept`, the past is a buffer of which only that many tokens count.
CachedHeads after_cached(NodeContext& node, ValueId past, ValueId fresh, ValueId kept) {
  graph::Builder& graph = node.graph;
  if (past == graph::omitted) return {swap_heads(node, fresh), swap_heads(node, fresh)};
  fresh = cast_to(node, fresh, graph[past].dtype);
  if (kept == graph::omitted) {
    const ValueId all = graph.add("concat", {past, swap_heads(node, fresh)}, {{"axis", 2}});
    return {all, all};
  }
  const ValueId each = graph.add("expand", {kept, length_of(node, fresh, 0)});
  const ValueId present = appended_to_cache(node, past, fresh, each, length_of(node, past, 2));
  const ValueId total = as_scalar(node, graph.add("add", {kept, length_of(node, fresh, 1)}));
  return {present, slice_along(graph, present, 2, integer(graph, 0), total)};
}

ValueId past_sequence_length(NodeContext& node, ValueId given) {
  return unsqueezed(node, as_scalar(node.graph, given, DType::int64, "past_sequence_length"), {0});
}

/// Attention and QAttention, which begin with the products that make the queries, keys and values.
class ProjectingAttention {
 public:
  struct Inputs {
    ValueId mask;
    ValueId past;
    ValueId bias = graph::omitted;
    ValueId past_length = graph::omitted;
  };

  ProjectingAttention(NodeContext& node, const Inputs& inputs)
      : node_(node), graph_(node.graph), inputs_(inputs), heads_(head_count(node, "num_heads")), sizes_(read_sizes()) {}

  /// The columns for the queries (0), the keys (1) or the values (2). One number stands for all.
  ValueId columns(ValueId x, size_t part) const {
    if (x == graph::omitted || graph_[x].count() == 1) return x;
    return graph_.add(graph_.make("split", {{"num_outputs", 3}, {"axis", -1}}), {x, graph_.integers(sizes_)})[part];
  }

  /// `product` gives one part in float32, without its bias. Apart, the three fuse as those of a plain export do.
  ValueIds build(DType dtype, FunctionRef<ValueId(size_t)> product) {
    std::array<ValueId, 3> parts{};
    for (size_t part = 0; part < parts.size(); ++part) {
      ValueId x = product(part);
      if (node_.has(2)) x = graph_.add("add", {x, in_float32(node_, columns(node_[2], part))});
      parts[part] = split_heads(node_, x, heads_, "products");
    }
    auto [queries, keys, values] = parts;
    const ValueId past = count_past();
    if (node_.attributes.flag("do_rotary")) {
      for (ValueId* x : {&queries, &keys}) *x = rotated(*x, past);
    }
    const ValueId present = join_past(keys, values, past);
    Attending attending(node_, queries, keys, values);
    PaddingMasks(node_, attending, queries, keys, past).apply(inputs_.bias, inputs_.mask);
    ValueIds results = {cast_to(node_, attending.result(), dtype)};
    if (present != graph::omitted) results.push_back(cast_to(node_, present, dtype));
    return results;
  }

 private:
  Dims read_sizes() const {
    const graph::Type weights = node_.type(1);
    if (node_.type(0).rank() != 3 || weights.rank() != 2 || !weights.shape[1].is_constant()) {
      fail(ErrorKind::value,
           "expected an input of (batch, length, width), and a matrix with a fixed number of columns, got {} and {}",
           node_.type(0).text(), weights.text());
    }
    if (node_.has(2) && (node_.type(2).rank() != 1 || provably_different(node_.type(2).shape[0], weights.shape[1]))) {
      fail(ErrorKind::value, "expected a bias for each column of {}, got {}", weights.text(), node_.type(2).text());
    }
    const int64_t all = weights.shape[1].constant();
    Dims sizes = node_.attributes.integers("qkv_hidden_sizes", Dims(3, all / 3));
    const auto fits = [&](int64_t size) { return size > 0 && size < all && size % heads_ == 0; };
    if (sizes.size() != 3 || !std::all_of(sizes.begin(), sizes.end(), fits) || sizes[0] != sizes[1] ||
        2 * sizes[0] + sizes[2] != all) {
      fail(ErrorKind::value, "weights of {} are not queries, keys and values of the sizes {} for {} heads",
           weights.text(), shape_text(sizes), heads_);
    }
    return sizes;
  }

  bool shares_buffer() const {
    return inputs_.past != graph::omitted && node_.attributes.flag("past_present_share_buffer");
  }

  ValueId count_past() const {
    if (inputs_.past == graph::omitted) return graph_.integers({0});
    const graph::Type type = graph_[inputs_.past];
    if (type.rank() != 5 || provably_different(type.shape[0], 2)) {
      fail(ErrorKind::value, "expected a past of (2, batch, heads, length, width), got {}", type.text());
    }
    if (!shares_buffer()) return length_of(node_, inputs_.past, 3);
    if (inputs_.past_length == graph::omitted) {
      fail(ErrorKind::value, "past_present_share_buffer needs the input past_sequence_length");
    }
    return past_sequence_length(node_, inputs_.past_length);
  }

  /// As in GPT-NeoX: by halves, with wavelengths from 2π up to 10000 times that.
  ValueId rotated(ValueId x, ValueId past) const {
    const int64_t width = sizes_[0] / heads_;
    const int64_t given = node_.attributes.integer("rotary_embedding_dim", 0);
    const int64_t turned = given != 0 ? given : width;
    if (turned < 0 || turned > width)
      fail(ErrorKind::value, "cannot rotate {} elements of a head of {}", turned, width);
    std::vector<double> speeds;
    for (int64_t element = 0; element + 1 < turned; element += 2) {
      speeds.push_back(std::pow(10000.0, -static_cast<double>(element) / static_cast<double>(turned)));
    }
    const ValueId positions = in_float32(node_, graph_.add("add", {token_positions(node_, x), past}));
    const ValueId angles = graph_.add("mul", {unsqueezed(node_, positions, {2}), graph_.constant(floats(speeds))});
    return graph_.add("rotate_pairs", {x, graph_.add("cos", {angles}), graph_.add("sin", {angles})},
                      {{"rotary_embedding_dim", turned}});
  }

  /// Puts the past before the keys and the values. Gives the two as one tensor, if the node has that result.
  ValueId join_past(ValueId& keys, ValueId& values, ValueId count) const {
    if (inputs_.past == graph::omitted && node_.output_count == 1) return graph::omitted;
    if (sizes_[1] != sizes_[2]) fail(ErrorKind::value, "a past or a present needs keys and values of one size");
    const auto stacked = [&](ValueId first, ValueId second) {
      return graph_.add("concat", {unsqueezed(node_, first, {0}), unsqueezed(node_, second, {0})}, {{"axis", 0}});
    };
    const auto halves = [&](ValueId both) {
      ValueIds two = graph_.add(graph_.make("split", {{"num_outputs", 2}}), {both, graph_.integers({1, 1})});
      for (ValueId& half : two) half = without_axis(node_, half, 0);
      return two;
    };
    const ValueId fresh = stacked(swap_heads(node_, keys), swap_heads(node_, values));
    if (inputs_.past == graph::omitted) return fresh;
    ValueId present = graph::omitted;
    ValueIds filled;
    if (shares_buffer()) {
      const ValueIds buffers = halves(inputs_.past);
      const CachedHeads first = after_cached(node_, buffers[0], keys, count);
      const CachedHeads second = after_cached(node_, buffers[1], values, count);
      present = stacked(first.present, second.present);
      filled = {first.filled, second.filled};
    } else {
      present = graph_.add("concat", {inputs_.past, cast_to(node_, fresh, graph_[inputs_.past].dtype)}, {{"axis", 3}});
      filled = halves(present);
    }
    keys = swap_heads(node_, in_float32(node_, filled[0]));
    values = swap_heads(node_, in_float32(node_, filled[1]));
    return present;
  }

  NodeContext& node_;
  graph::Builder& graph_;
  Inputs inputs_;
  int64_t heads_;
  Dims sizes_;
};

ValueIds projecting_attention(NodeContext& node) {
  expect_inputs(node, 7);
  ProjectingAttention attention(
      node, {optional_input(node, 3), optional_input(node, 4), optional_input(node, 5), optional_input(node, 6)});
  return attention.build(node.type(0).dtype, [&](size_t part) {
    return node.graph.add("matmul", {float32_input(node, 0), in_float32(node, attention.columns(node[1], part))});
  });
}

ValueIds quantized_attention(NodeContext& node) {
  expect_inputs(node, 9);
  ProjectingAttention attention(node, {optional_input(node, 5), optional_input(node, 8)});
  return attention.build(node.type(3).dtype, [&](size_t part) {
    const auto columns = [&](size_t index) { return attention.columns(optional_input(node, index), part); };
    return product_of_quantized(node, {node[0], node[3], optional_input(node, 6)},
                                {columns(1), attention.columns(node[4], part), columns(7)});
  });
}

/// The queries, keys and values of a MultiHeadAttention node, in whichever way they are packed.
ValueIds unpacked_operands(NodeContext& node) {
  const auto unpacked = [&](size_t index, int64_t count) {
    const graph::Type type = node.type(index);
    if (type.rank() != 5 || provably_different(type.shape[3], count)) {
      fail(ErrorKind::value, "without input {}, expected (batch, length, heads, {}, width) as input {}, got {}",
           index + 1, count, index, type.text());
    }
    ValueIds parts =
        node.graph.add(node.graph.make("split", {{"num_outputs", count}, {"axis", 3}}), {float32_input(node, index)});
    for (ValueId& part : parts) part = merge_heads(node, without_axis(node, part, 3));
    return parts;
  };
  if (!node.has(1) && !node.has(2)) return unpacked(0, 3);
  if (node.has(2)) return {float32_input(node, 0), float32_input(node, 1), float32_input(node, 2)};
  const ValueIds pair = unpacked(1, 2);
  return {float32_input(node, 0), pair[0], pair[1]};
}

/// Adds its part of the bias to each of the three, and gives them an axis of heads. Keys and values that have one
/// already come from a cache, and have had their bias.
ValueIds biased_heads(NodeContext& node, ValueIds operands) {
  graph::Builder& graph = node.graph;
  const int64_t heads = head_count(node, "num_heads");
  const ValueId size = as_scalar(node, length_of(node, operands[0], -1));
  constexpr std::array names = {"queries", "keys", "values"};
  for (int64_t part = 0; part < 3; ++part) {
    ValueId& x = operands[part];
    if (part > 0 && graph[x].rank() == 4) {
      x = swap_heads(node, x);
      continue;
    }
    if (node.has(3)) {
      const auto bound = [&](int64_t index) {
        return index < 3 ? graph.add("mul", {size, integer(graph, index)}) : integer(graph, INT64_MAX);
      };
      const ValueId bias = slice_along(graph, float32_input(node, 3), 0, bound(part), bound(part + 1));
      x = graph.add("add", {x, reshaped(node, bias, {length_of(node, x, -1)})});
    }
    x = split_heads(node, x, heads, names.at(part));
  }
  return operands;
}

ValueIds multi_head_attention(NodeContext& node) {
  expect_inputs(node, 10);
  if (node.has(6) != node.has(7)) fail(ErrorKind::value, "expected both past keys and past values, or neither");
  const ValueIds operands = biased_heads(node, unpacked_operands(node));
  const ValueId kept = node.has(6) && node.has(8) ? past_sequence_length(node, node[8]) : graph::omitted;
  const CachedHeads keys = after_cached(node, optional_input(node, 6), operands[1], kept);
  const CachedHeads values = after_cached(node, optional_input(node, 7), operands[2], kept);
  const auto read = [&](const CachedHeads& cached, ValueId fresh) {
    return node.has(6) ? swap_heads(node, in_float32(node, cached.filled)) : fresh;
  };
  const ValueId all_keys = read(keys, operands[1]);
  const ValueId past = kept != graph::omitted ? kept
                       : node.has(6)          ? length_of(node, node[6], 2)
                                              : node.graph.integers({0});
  Attending attending(node, operands[0], all_keys, read(values, operands[2]));
  PaddingMasks(node, attending, operands[0], all_keys, past).apply(optional_input(node, 5), optional_input(node, 4));
  ValueIds results = {attending.result(), keys.present, values.present};
  if (node.output_count > 3) results.push_back(attending.scores());
  for (ValueId& id : results) id = cast_to(node, id, node.type(0).dtype);
  return results;
}

std::string lacks_beams(const FileNode& node) { return lacking_input(node, 9, "cache_indirection"); }

}  // namespace

Translations multi_head_nodes() {
  return {
      {"com.microsoft::Attention", "",
       "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
       "unidirectional",
       projecting_attention},
      {"com.microsoft::MultiHeadAttention",
       "",
       "mask_filter_value num_heads scale unidirectional",
       multi_head_attention,
       {},
       lacks_beams},
      {"com.microsoft::QAttention", "",
       "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional", quantized_attention},
  };
}

}  // namespace serrate::onnx
