// Convolution, and the norms over channels.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/translation.h"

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
    axes_ = node.attributes.flag("spatial", true) ? axes_from(std::min<size_t>(type_.rank(), 2) - 1, type_.rank())
                                                  : Dims{0};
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
      {"Conv", "conv", "auto_pad dilations group kernel_shape pads strides", convolution},
      {"ConvTranspose", "conv_transpose",
       "auto_pad dilations group kernel_shape output_padding output_shape pads strides", convolution},
      {"GroupNormalization", "group_norm", "epsilon num_groups stash_type", group_normalization},
      {"InstanceNormalization", "group_norm", "epsilon"},
  };
}

}  // namespace serrate::onnx
