// Convolution, and the norms over channels that go with it.

#include "base/fail.h"
#include "kernels/reductions/group_norm.h"
#include "ops/axis_link.h"
#include "ops/layer.h"
#include "ops/shape_rules/convolving.h"

namespace serrate::ops {
namespace {

Strided optional_input(const Call& call, size_t index) { return call.has(index) ? call[index] : Strided(); }

/// As ONNX's Conv and ConvTranspose. Inputs: the data, the weights and optionally a bias.
class Convolution : public Operator {
 public:
  Convolution(bool is_transposed, const Attributes& attributes) : convolving_(is_transposed, attributes) {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    in.expect_rank(0, 3, 5);
    Type out{in.common_dtype(0, in.size() - 1), convolving_.result_shape(in, in[0].shape, in[1].shape)};
    if (in.has(2)) {
      in.expect_rank(2, 1, 1);
      out.shape[1] = in.same(out.shape[1], in[2].shape[0], "the channels of the result and of the bias");
    }
    return {out};
  }

  void evaluate(const Call& call) const override {
    kernels::convolve(convolving_.describe(call[0].shape, call[1].shape), call.out(), call[0], call[1],
                      optional_input(call, 2));
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override { return convolving_.link(query); }
  bool slides_kernel() const override { return true; }
  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  Convolving convolving_;
};

/// Over `num_groups` groups of channels, or without it over each channel. Inputs: the data, and optionally a scale and
/// a shift, with an entry for each channel or, with `per_group`, for each group.
class GroupNorm : public Operator {
 public:
  explicit GroupNorm(const Attributes& attributes)
      : epsilon_(attributes.number("epsilon", 1e-5F)), is_per_group_(attributes.flag("per_group")) {
    if (attributes.has("num_groups")) groups_ = attributes.get<int64_t>("num_groups");
    if (groups_.value_or(1) < 1) fail(ErrorKind::value, "expected at least one group, got {}", groups_.value_or(1));
  }

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    in.expect_rank(0, 2);
    const Expr& channels = in[0].shape[1];
    if (groups_ && channels.known().value_or(0) % *groups_ != 0) {
      fail(ErrorKind::value, "{} channels cannot be split into {} groups", channels.text(), *groups_);
    }
    for (size_t k = 1; k < in.size(); ++k) {
      if (!in.has(k)) continue;
      in.expect_floats(k);
      in.expect_rank(k, 1, 1);
      if (is_per_group_ && groups_) {
        in.same(*groups_, in[k].shape[0], "the numbers of groups and of scales or shifts");
      } else {
        in.same(channels, in[k].shape[0], "the numbers of channels and of scales or shifts");
      }
    }
    return {in[0]};
  }

  void evaluate(const Call& call) const override {
    const Dims shape = around_axes(call[0], 1, 1).shape;
    kernels::group_norm({shape[0], shape[1], shape[2], groups_.value_or(shape[1]), epsilon_}, call.out(), call[0],
                        optional_input(call, 1), optional_input(call, 2));
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override { return query.kept(query.axis > 0); }

 private:
  std::optional<int64_t> groups_;
  double epsilon_;
  bool is_per_group_;
};

/// A float32 `group_norm` whose scale and shift are in its epilogue. Inputs: the data, and optionally a residual.
/// A back end may hold its result in bfloat16.
class FusedNorm : public Layer {
 public:
  explicit FusedNorm(const Attributes& attributes)
      : Layer(attributes),
        norm_{.channels = std::ssize(epilogue().scale),
              .groups = attributes.integer("num_groups", std::ssize(epilogue().scale)),
              .epsilon = attributes.number("epsilon", 1e-5F),
              .channels_last = attributes.flag("channels_last")} {}

  Types infer(const Inference& in) const override {
    in.same(norm_.channels, norm_.channels_last ? in[0].shape.back() : in[0].shape[1],
            "the channels of the input and of the norm");
    return with_residual(in, in[0].shape);
  }

  void evaluate(const Call& call) const override {
    if (element_count(call[0].shape) == 0) return;
    kernels::GroupNorm norm = norm_;
    norm.batch = call[0].shape[0];
    norm.places = call[0].strides[0] / norm.channels;
    if (call.out().dtype == DType::bfloat16) {
      return kernels::group_norm(norm, call.out().as<BFloat16>(), call[0].as<float>(), residual(call), epilogue());
    }
    kernels::group_norm(norm, {call.out().as<float>(), call[0].as<float>(), residual(call)}, epilogue());
  }

  size_t residual_input() const override { return 1; }
  bool has_channels_last() const override { return norm_.channels_last; }
  AxisSetting axis_setting() const override { return AxisSetting::channels_last; }

 private:
  kernels::GroupNorm norm_;
};

}  // namespace

Family convolution_operators() {
  return {
      {"conv", 2, 3, create<Convolution, false>},
      {"conv_transpose", 2, 3, create<Convolution, true>},
      {"fused_norm", 1, 2, create<FusedNorm>},
      {"group_norm", 1, 3, create<GroupNorm>},
  };
}

}  // namespace serrate::ops
