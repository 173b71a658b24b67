// Convolution, and the norms over channels.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// Adds the nodes of one batch norm, which computes in float32 or wider.
class BatchNorm {
 public:
  explicit BatchNorm(NodeContext& node)
      : node_(node),
        graph_(node.graph),
        type_(node.type(0)),
        computed_(is_half(type_.dtype) ? DType::float32 : type_.dtype) {
    if (!is_float(type_.dtype) || type_.rank() == 0) {
      fail(ErrorKind::type, "expected floats with at least one axis as input 0, got {}", type_.text());
    }
    bool is_spatial = node.attributes.flag("spatial", true);
    if (!is_spatial && type_.rank() > 2 && node.type(1).rank() == 1) {
      node.repair("it is marked as not spatial, and has one number for each channel");
      is_spatial = true;
    }
    axes_ = is_spatial ? axes_from(std::min<size_t>(type_.rank(), 2) - 1, type_.rank()) : Dims{0};
    axes_[0] = 0;
  }

  ValueIds build() {
    const ValueId x = cast_to(node_, node_[0], computed_);
    if (!node_.attributes.flag("training_mode", node_.opset < 14 && node_.output_count > 1)) {
      return {normalized(x, parameter(3), parameter(4))};
    }
    const ValueId mean = average(x);
    const ValueId distance = graph_.add("sub", {x, spread(mean)});
    const ValueId variance = average(graph_.add("mul", {distance, distance}));
    return {normalized(x, mean, variance), running(3, mean), running(4, variance), cast_to(node_, mean, type_.dtype),
            cast_to(node_, variance, type_.dtype)};
  }

 private:
  ValueId parameter(size_t index) {
    const graph::Type given = node_.type(index);
    const size_t rank = type_.rank() - axes_.size();
    bool fits = is_float(given.dtype) && given.rank() == std::max<size_t>(rank, 1);
    for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
      fits = !provably_different(given.shape[axis], rank == 0 ? graph::Expr(1) : type_.shape[axis + 1]);
    }
    if (!fits) {
      fail(ErrorKind::value, "expected a float for each channel of {} as input {}, got {}", type_.text(), index,
           given.text());
    }
    return cast_to(node_, node_[index], computed_);
  }

  /// Lines a parameter up with the data.
  ValueId spread(ValueId values) {
    const size_t rank = graph_[values].rank();
    if (rank + 1 >= type_.rank()) return values;
    return graph_.add("unsqueeze", {values, graph_.integers(axes_from(rank, type_.rank() - 1))});
  }

  ValueId average(ValueId x) {
    return graph_.add("reduce_mean", {x, graph_.integers(axes_)}, {{"keepdims", int64_t{0}}});
  }

  /// One product and one sum, which fusion can take into a convolution.
  ValueId normalized(ValueId x, ValueId mean, ValueId variance) {
    const ValueId epsilon = scalar(node_, computed_, node_.attributes.number("epsilon", 1e-5F));
    const ValueId factor =
        graph_.add("div", {parameter(1), graph_.add("sqrt", {graph_.add("add", {variance, epsilon})})});
    const ValueId shift = graph_.add("sub", {parameter(2), graph_.add("mul", {mean, factor})});
    return cast_to(node_, graph_.add("add", {graph_.add("mul", {x, spread(factor)}), spread(shift)}), type_.dtype);
  }

  ValueId running(size_t index, ValueId current) {
    const double momentum = node_.attributes.number("momentum", 0.9F);
    const ValueId kept = scaled(node_, parameter(index), momentum);
    return cast_to(node_, graph_.add("add", {kept, scaled(node_, current, 1 - momentum)}), node_.type(index).dtype);
  }

  NodeContext& node_;
  graph::Builder& graph_;
  graph::Type type_;
  DType computed_;
  /// Those that the statistics are taken over.
  Dims axes_;
};

ValueIds batch_normalization(NodeContext& node) { return BatchNorm(node).build(); }

/// Half floats compute in float32 in any case. Saying so here lets their weights be converted and packed at load.
ValueIds convolution(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  const auto is_alike = [&](ValueId id) {
    return id == graph::omitted || (!is_object(id) && node.graph[id].dtype == dtype);
  };
  if (!is_half(dtype) || !std::all_of(node.inputs.begin(), node.inputs.end(), is_alike)) return direct(node);
  for (ValueId& id : node.inputs) id = id == graph::omitted ? id : cast_to(node, id, DType::float32);
  return {cast_to(node, direct(node)[0], dtype)};
}

/// A depthwise convolution of the input after its history, which it gives back too.
ValueIds causal_convolution(NodeContext& node) {
  graph::Builder& graph = node.graph;
  expect_inputs(node, 4);
  for (const size_t index : {0, 1}) {
    if (is_float(node.type(index).dtype) && node.type(index).rank() == 3) continue;
    fail(ErrorKind::type, "expected floats with 3 axes as input {}, got {}", index, node.type(index).text());
  }
  const int64_t dilation = node.attributes.integer("dilation", 1);
  if (dilation < 1) fail(ErrorKind::value, "expected a dilation of at least 1, got {}", dilation);
  const ValueId channels = length_of(node, node[1], 0);
  const ValueId length = length_of(node, node[0], 2);
  const ValueId reach = graph.add("sub", {length_of(node, node[1], 2), graph.integers({1})});
  const ValueId kept = graph.add("mul", {reach, graph.integers({dilation})});
  const ValueIds state{length_of(node, node[0], 0), channels, kept};
  const ValueId zero = number_like(node, node[0], 0);
  const ValueId past = node.has(3) ? reshaped(node, node[3], state)
                                   : graph.add("expand", {zero, graph.add("concat", state, {{"axis", 0}})});
  const ValueId all = graph.add("concat", {past, node[0]}, {{"axis", 2}});
  // A convolution must give something, so it gives one position too many, for an input that is empty.
  const ops::Attributes settings = {
      {"dilations", Dims{dilation}}, {"group", node.assume(channels, {1})}, {"pads", Dims{0, 1}}};
  const ValueId bias = node.has(2) ? widened(node, node[2]) : graph::omitted;
  ValueId y = graph.add("conv", {widened(node, all), widened(node, node[1]), bias}, settings);
  if (node.attributes.choice("activation", {"none", "silu", "swish"}) != 0)
    y = graph.add("swish", {y}, {{"alpha", 1.0}});
  y = graph.add("slice", {y, graph.integers({0}), length, graph.integers({2})});
  const ValueId present = graph.add("slice", {all, length, graph.add("add", {length, kept}), graph.integers({2})});
  return {cast_to(node, y, node.type(0).dtype), present};
}

/// Until opset 21 the scale and the bias have an entry for each group.
ValueIds group_normalization(NodeContext& node) {
  ops::Attributes attributes = {{"num_groups", node.attributes.get<int64_t>("num_groups")},
                                {"epsilon", node.attributes.number("epsilon", 1e-5F)}};
  if (node.opset < 21) attributes.set("per_group", int64_t{1});
  return {node.graph.add(node.target, {node[0], node[1], node[2]}, attributes)};
}

}  // namespace

Translations convolution_nodes() {
  return {
      {"BatchNormalization", "", "epsilon momentum spatial training_mode", batch_normalization},
      {"CausalConvWithState", "", "activation dilation", causal_convolution},
      {"Conv", "conv", "auto_pad dilations group kernel_shape pads strides", convolution},
      {"ConvTranspose", "conv_transpose",
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides", convolution},
      {"GroupNormalization", "group_norm", "epsilon num_groups stash_type", group_normalization},
      {"InstanceNormalization", "group_norm", "epsilon"},
  };
}

}  // namespace serrate::onnx
