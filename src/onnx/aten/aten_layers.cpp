// PyTorch's norms and bags of embeddings.

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/aten/aten.h"
#include "onnx/indices.h"

namespace serrate::onnx {
namespace {

constexpr double usual_epsilon = 1e-5;

/// Weights may be wider than half floats that they apply to.
ValueId like_input(const Arguments& call, std::string_view name) {
  return call.has(name) ? cast_to(call.node, call[name], call.type("input").dtype) : graph::omitted;
}

ValueIds layer_norm(const Arguments& call) {
  graph::Builder& graph = call.graph;
  const graph::Type type = call.type("input");
  const ValueId shape = call.integers("normalized_shape");
  const int64_t count = graph[shape].shape[0].known().value_or(0);
  const int64_t axis = std::ssize(type.shape) - count;
  if (count < 1 || axis < 0) fail(ErrorKind::value, "cannot normalise {} over {}", type.text(), graph[shape].text());
  const auto expect_row = [&](std::string_view name, const graph::Lengths& lengths) {
    const auto can_agree = [](const graph::Expr& a, const graph::Expr& b) { return !provably_different(a, b); };
    if (std::equal(lengths.begin(), lengths.end(), type.shape.begin() + axis, type.shape.end(), can_agree)) return;
    fail(ErrorKind::value, "{} {} does not fit the last axes of {}", name, ops::lengths_text(lengths), type.text());
  };
  if (const std::optional<graph::Lengths> lengths = graph[shape].integers()) expect_row("the shape", *lengths);
  ValueId y =
      graph.add("layer_norm", {call["input"]}, {{"axis", axis}, {"epsilon", call.number("eps", usual_epsilon)}});
  for (const auto& [name, op] : {std::pair{"weight", "mul"}, {"bias", "add"}}) {
    if (!call.has(name)) continue;
    expect_row(name, call.type(name).shape);
    y = graph.add(op, {y, like_input(call, name)});
  }
  return {y};
}

ValueIds group_norm(const Arguments& call) {
  return {call.graph.add("group_norm", {call["input"], like_input(call, "weight"), like_input(call, "bias")},
                         {{"num_groups", call.integer("num_groups")}, {"epsilon", call.number("eps", usual_epsilon)}})};
}

/// The rows of an embedding, each put in a bag. One spare bag at the end takes those that belong in none.
class Bags {
 public:
  explicit Bags(const Arguments& call) : call_(call), node_(call.node), graph_(call.graph) {
    const ValueId given = flattened(node_, cast_to(node_, as_indices(node_, call["indices"]), DType::int64));
    indices_ = guarded(node_, given, given, {.low = 0}, "indices of at least 0");
    const ValueId total = length_of(node_, indices_, 0);
    ValueId bounds = cast_to(node_, as_indices(node_, call["offsets"]), DType::int64);
    if (call.flag("include_last_offset")) {
      // PyTorch gives indices that are left over to the last bag or to none, by their mode and type.
      const ValueId rest = graph_.add("sub", {total, part(bounds, -1, INT64_MAX)});
      bounds = guarded(node_, bounds, rest, {0, 0}, "0 indices after the last offset");
    } else {
      bounds = graph_.add("concat", {bounds, total}, {{"axis", 0}});
    }
    const ValueId starts = part(bounds, 0, -1);
    count_ = length_of(node_, starts, 0);
    with_spare_ = length_of(node_, bounds, 0);
    bounds = guarded(node_, bounds, part(starts, 0, 1), {0, 0}, "0 as the first offset");
    bounds = guarded(node_, bounds, graph_.add("sub", {part(bounds, 1, INT64_MAX), starts}), {.low = 0},
                     "offsets that leave each bag a size of at least 0");
    const ValueId one = scalar(node_, DType::int64, 1);
    const ValueId marks = put(zeros(node_, DType::int64, {graph_.add("add", {total, one})}), bounds, one, "add");
    const ValueId passed = graph_.add("cumsum", {part(marks, 0, -1), scalar(node_, DType::int64, 0)});
    homes_ = bags_ = graph_.add("sub", {passed, one});
    if (call.has("padding_idx")) {
      const int64_t padding = call.integer("padding_idx");
      const ValueId row = graph_.integers({padding});
      const ValueId skipped = padding >= 0 ? row : graph_.add("add", {row, length_of(node_, call["weight"], 0)});
      bags_ = graph_.add("where", {graph_.add("equal", {indices_, skipped}), count_, homes_});
    }
    sizes_ = part(put(zeros(node_, DType::int64, {with_spare_}), bags_, one, "add"), 0, -1);
  }

  /// The bags' vectors, the bag of each index, the bags' sizes, and where the maxima are from.
  ValueIds results() {
    const int64_t mode = call_.integer("mode", 0);
    if (mode < 0 || mode > 2) fail(ErrorKind::value, "expected 0, 1 or 2 (sum, mean or max) as the mode, got {}", mode);
    const DType dtype = call_.type("weight").dtype;
    const DType computed = is_half(dtype) ? DType::float32 : dtype;
    ValueId rows = cast_to(node_, graph_.add("gather", {call_["weight"], indices_}), computed);
    if (call_.has("per_sample_weights")) {
      if (mode != 0) fail(ErrorKind::value, "per_sample_weights go only with the mode sum");
      const ValueId factors = cast_to(node_, flattened(node_, call_["per_sample_weights"]), computed);
      rows = graph_.add("mul", {rows, unsqueezed(node_, factors, {1})});
    }
    const double start = mode == 2 ? -std::numeric_limits<double>::infinity() : 0;
    const ValueId all = put(filled(scalar(node_, computed, start)), bags_, rows, mode == 2 ? "max" : "add");
    ValueId y = part(all, 0, -1);
    const ValueId sizes = unsqueezed(node_, sizes_, {1});
    if (mode == 1) y = graph_.add("div", {y, cast_to(node_, sizes, computed)});
    const ValueId is_empty = graph_.add("equal", {sizes, scalar(node_, DType::int64, 0)});
    if (mode != 0) y = graph_.add("where", {is_empty, scalar(node_, computed, 0), y});
    return {cast_to(node_, y, dtype), homes_, sizes_, mode == 2 ? sources(all, rows) : sizes_};
  }

 private:
  ValueId part(ValueId x, int64_t start, int64_t end) const {
    return graph_.add("slice", {x, graph_.integers({start}), graph_.integers({end})});
  }

  ValueId put(ValueId x, ValueId index, ValueId values, const char* reduction) const {
    return graph_.add("index_put", {x, index, values}, {{"axes", Dims{0}}, {"reduction", reduction}});
  }

  /// A vector of this value for each bag.
  ValueId filled(ValueId value) const {
    const ValueId shape = graph_.add("concat", {with_spare_, length_of(node_, call_["weight"], 1)}, {{"axis", 0}});
    return graph_.add("expand", {value, shape});
  }

  /// The first row of the embedding that has each maximum, or 0 in an empty bag.
  ValueId sources(ValueId maxima, ValueId rows) const {
    const ValueId none = length_of(node_, indices_, 0);
    const ValueId is_largest = graph_.add("equal", {graph_.add("gather", {maxima, bags_}), rows});
    const ValueId places =
        graph_.add("where", {is_largest, unsqueezed(node_, count_up(node_, none, "indices"), {1}), none});
    const ValueId choices = graph_.add("concat", {indices_, graph_.integers({0})}, {{"axis", 0}});
    return graph_.add("gather", {choices, part(put(filled(none), bags_, places, "min"), 0, -1)});
  }

  const Arguments& call_;
  NodeContext& node_;
  graph::Builder& graph_;
  ValueId indices_;
  ValueId count_;
  ValueId with_spare_;
  /// For each index, the bag that its offsets give it, and the one that it counts in.
  ValueId homes_;
  ValueId bags_;
  ValueId sizes_;
};

ValueIds embedding_bag(const Arguments& call) {
  const graph::Type weight = call.type("weight");
  if (weight.rank() != 2 || !is_float(weight.dtype) || call.type("offsets").rank() != 1) {
    fail(ErrorKind::type, "expected a matrix of floats and a vector of offsets, got {} and {}", weight.text(),
         call.type("offsets").text());
  }
  return Bags(call).results();
}

constexpr std::string_view bag_parameters =
    "weight indices offsets scale_grad_by_freq mode sparse per_sample_weights include_last_offset padding_idx";

}  // namespace

AtenFunctions aten_layers() {
  return {
      {"embedding_bag", bag_parameters, embedding_bag},
      {"group_norm", "input num_groups weight bias eps cudnn_enabled", group_norm},
      {"layer_norm", "input normalized_shape weight bias eps cudnn_enable", layer_norm},
  };
}

}  // namespace serrate::onnx
