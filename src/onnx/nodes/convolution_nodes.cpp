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
  explicit BatchNorm(Site& site)
      : site_(site),
        graph_(site.graph),
        type_(site.type(0)),
        computed_(is_half(type_.dtype) ? DType::float32 : type_.dtype) {
    if (!is_float(type_.dtype) || type_.rank() == 0) {
      fail(ErrorKind::type, "expected floats with at least one axis as input 0, got {}", type_.text());
    }
    axes_ = site.attributes.flag("spatial", true) ? axes_from(std::min<size_t>(type_.rank(), 2) - 1, type_.rank())
                                                  : Dims{0};
    axes_[0] = 0;
  }

  ValueIds build() {
    const ValueId x = cast_to(site_, site_[0], computed_);
    if (!site_.attributes.flag("training_mode", site_.opset < 14 && site_.output_count > 1)) {
      return {normalized(x, parameter(3), parameter(4))};
    }
    const ValueId mean = average(x);
    const ValueId distance = graph_.add("sub", {x, spread(mean)});
    const ValueId variance = average(graph_.add("mul", {distance, distance}));
    return {normalized(x, mean, variance), running(3, mean), running(4, variance), cast_to(site_, mean, type_.dtype),
            cast_to(site_, variance, type_.dtype)};
  }

 private:
  ValueId parameter(size_t index) {
    const graph::Type given = site_.type(index);
    const size_t rank = type_.rank() - axes_.size();
    bool fits = is_float(given.dtype) && given.rank() == std::max<size_t>(rank, 1);
    for (size_t axis = 0; fits && axis < given.rank(); ++axis) {
      fits = !provably_different(given.shape[axis], rank == 0 ? graph::Expr(1) : type_.shape[axis + 1]);
    }
    if (!fits) {
      fail(ErrorKind::value, "expected a float for each channel of {} as input {}, got {}", type_.text(), index,
           given.text());
    }
    return cast_to(site_, site_[index], computed_);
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
    const ValueId epsilon = scalar(site_, computed_, site_.attributes.number("epsilon", 1e-5F));
    const ValueId factor =
        graph_.add("div", {parameter(1), graph_.add("sqrt", {graph_.add("add", {variance, epsilon})})});
    const ValueId shift = graph_.add("sub", {parameter(2), graph_.add("mul", {mean, factor})});
    return cast_to(site_, graph_.add("add", {graph_.add("mul", {x, spread(factor)}), spread(shift)}), type_.dtype);
  }

  ValueId running(size_t index, ValueId current) {
    const double momentum = site_.attributes.number("momentum", 0.9F);
    const ValueId kept = scaled(site_, parameter(index), momentum);
    return cast_to(site_, graph_.add("add", {kept, scaled(site_, current, 1 - momentum)}), site_.type(index).dtype);
  }

  Site& site_;
  graph::Builder& graph_;
  graph::Type type_;
  DType computed_;
  /// Those that the statistics are taken over.
  Dims axes_;
};

ValueIds batch_normalization(Site& site) { return BatchNorm(site).build(); }

/// Half floats compute in float32 in any case. Saying so here lets their weights be converted and packed at load.
ValueIds convolution(Site& site) {
  const DType dtype = site.type(0).dtype;
  const auto is_alike = [&](ValueId id) {
    return id == graph::omitted || (!is_object(id) && site.graph[id].dtype == dtype);
  };
  if (!is_half(dtype) || !std::all_of(site.inputs.begin(), site.inputs.end(), is_alike)) return direct(site);
  for (ValueId& id : site.inputs) id = id == graph::omitted ? id : cast_to(site, id, DType::float32);
  return {cast_to(site, direct(site)[0], dtype)};
}

/// Until opset 21 the scale and the bias have an entry for each group.
ValueIds group_normalization(Site& site) {
  ops::Attributes attributes = {{"num_groups", site.attributes.get<int64_t>("num_groups")},
                                {"epsilon", site.attributes.number("epsilon", 1e-5F)}};
  if (site.opset < 21) attributes.set("per_group", int64_t{1});
  return {site.graph.add(site.target, {site[0], site[1], site[2]}, attributes)};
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
