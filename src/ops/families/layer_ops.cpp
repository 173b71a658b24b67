// What fusion makes of float32 convolutions and norms with constant weights. Inputs: the data, and optionally a
// residual.

#include <algorithm>

#include "base/fail.h"
#include "kernels/convolution/narrow_convolution.h"
#include "kernels/reductions/group_norm.h"
#include "ops/layers.h"
#include "ops/operator.h"
#include "ops/shape_rules/convolving.h"

namespace serrate::ops {
namespace {

template <class Shape>
Shape channels_first(Shape shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

kernels::LayerData data_of(const Call& call) {
  return {call.out().as<float>(), call[0].as<float>(), call.has(1) ? call[1].as<float>() : nullptr};
}

Types with_residual(const Inference& in, const Lengths& shape) {
  for (size_t axis = 0; in.has(1) && axis < shape.size(); ++axis) {
    in.same(shape[axis], in[1].shape[axis], "the lengths of a result and of its residual");
  }
  return {{DType::float32, shape}};
}

/// One convolution, whose attributes outlive it.
struct ConvolutionLayer {
  explicit ConvolutionLayer(const Attributes& attributes)
      : packed(*find_prepared<PackedFilters>(attributes, "filters")),
        finish(finish_of(attributes)),
        convolving(packed.filters.shape().is_transposed, attributes) {}

  Lengths result_shape(const Inference& in, const Lengths& x) const {
    return convolving.result_shape(in, x, to_lengths(packed.shape));
  }

  const PackedFilters& packed;
  const kernels::Finish& finish;
  Convolving convolving;
};

/// Its channels lie last.
class PackedConvolution : public Operator {
 public:
  explicit PackedConvolution(const Attributes& attributes) : layer_(attributes) {
    const auto is_pointwise = [](const kernels::ConvolutionAxis& axis) { return axis.taps == 1 && axis.stride == 1; };
    const auto is_zero = [&](std::string_view name) {
      const Dims values = attributes.integers(name, {});
      return std::all_of(values.begin(), values.end(), [](int64_t value) { return value == 0; });
    };
    const kernels::Convolution& shape = layer_.packed.filters.shape();
    is_pointwise_ =
        std::all_of(shape.axes.begin(), shape.axes.end(), is_pointwise) && !shape.is_transposed && is_zero("pads");
  }

  Types infer(const Inference& in) const override {
    Lengths shape = layer_.result_shape(in, channels_first(in[0].shape));
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
    return with_residual(in, shape);
  }

  void evaluate(const Call& call) const override {
    layer_.packed.filters.convolve(layer_.convolving.describe(channels_first(call[0].shape), layer_.packed.shape),
                                   data_of(call), layer_.finish);
  }

  std::vector<Rows> rows(const Inference& /*in*/, const Type& out) const override {
    const int64_t inner = is_pointwise_ ? 1 : std::ssize(out.shape) - 1;
    return {{{inner, inner}, inner}};
  }

 private:
  ConvolutionLayer layer_;
  bool is_pointwise_;
};

/// Its channels lie first.
class NarrowConvolution : public Operator {
 public:
  explicit NarrowConvolution(const Attributes& attributes) {
    for (const Attributes& layer : layers_of(attributes)) layers_.emplace_back(layer);
  }

  Types infer(const Inference& in) const override {
    Lengths shape = in[0].shape;
    for (const ConvolutionLayer& layer : layers_) shape = layer.result_shape(in, shape);
    return with_residual(in, shape);
  }

  void evaluate(const Call& call) const override {
    std::vector<kernels::NarrowLayer> layers;
    Dims x = call[0].shape;
    for (const ConvolutionLayer& layer : layers_) {
      layers.push_back(
          {layer.convolving.describe(x, layer.packed.shape), layer.packed.filters.weights(), &layer.finish});
      const kernels::Convolution& shape = layers.back().shape;
      x[1] = shape.out_channels;
      for (size_t axis = 2; axis < x.size(); ++axis) x[axis] = shape.axes[shape.axes.size() + axis - x.size()].out;
    }
    kernels::convolve_narrow(layers, data_of(call), spare_);
  }

 private:
  std::vector<ConvolutionLayer> layers_;
  mutable kernels::SpareMemory spare_;
};

/// As `group_norm`, and takes `channels_last`.
class FusedNorm : public Operator {
 public:
  explicit FusedNorm(const Attributes& attributes)
      : finish_(finish_of(attributes)),
        norm_{.channels = std::ssize(finish_.scale),
              .groups = attributes.integer("num_groups", std::ssize(finish_.scale)),
              .epsilon = attributes.number("epsilon", 1e-5F),
              .channels_last = attributes.flag("channels_last")} {}

  Types infer(const Inference& in) const override {
    in.same(norm_.channels, norm_.channels_last ? in[0].shape.back() : in[0].shape[1],
            "the channels of the input and of the norm");
    return with_residual(in, in[0].shape);
  }

  void evaluate(const Call& call) const override {
    kernels::GroupNorm norm = norm_;
    norm.batch = call[0].shape[0];
    norm.places = call[0].strides[0] / norm.channels;
    if (element_count(call[0].shape) > 0) kernels::group_norm(norm, data_of(call), finish_);
  }

 private:
  const kernels::Finish& finish_;
  kernels::GroupNorm norm_;
};

}  // namespace

std::string PackedFilters::text() const { return Type{DType::float32, to_lengths(shape)}.text(); }

std::string Finishing::text() const {
  std::string text = finish.slopes.empty() ? "affine" : "affine+leaky";
  if (finish.clamps()) text += fmt::format("+clip[{}, {}]", finish.low, finish.high);
  return text;
}

std::string EarlierLayers::text() const { return fmt::format("{} more", layers.size()); }

std::vector<Attributes> layers_of(const Attributes& attributes) {
  const auto* earlier = find_prepared<EarlierLayers>(attributes, "after");
  std::vector<Attributes> layers = earlier != nullptr ? earlier->layers : std::vector<Attributes>();
  layers.emplace_back(attributes).erase("after");
  return layers;
}

Family layer_operators() {
  return {
      {"fused_norm", 1, 2, create<FusedNorm>},
      {"narrow_conv", 1, 2, create<NarrowConvolution>},
      {"packed_conv", 1, 2, create<PackedConvolution>},
  };
}

}  // namespace serrate::ops
