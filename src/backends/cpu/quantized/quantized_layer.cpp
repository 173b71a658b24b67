#include "backends/cpu/quantized/quantized_layer.h"

#include <algorithm>

#include "backends/cpu/quantized/arithmetic.h"
#include "backends/packed_convolution.h"
#include "kernels/quantized/integer_convolution.h"

namespace serrate::backends::cpu {
namespace {

struct HeldRequantization final : ops::Opaque {
  explicit HeldRequantization(Requantization held) : requantization(std::move(held)) {}

  std::string text() const override {
    const std::string first = requantization.bytes.empty() ? "" : "quantize";
    if (!requantization.then) return first;
    return first + (first.empty() ? "" : "+") + arithmetic_text(*requantization.then);
  }

  Requantization requantization;
};

const Requantization* requantization_in(const ops::Attributes& attributes) {
  static const Requantization none;
  const auto* held = attributes.find<std::shared_ptr<const ops::Opaque>>("then");
  return held != nullptr ? &dynamic_cast<const HeldRequantization&>(**held).requantization : &none;
}

}  // namespace

QuantizedLayer::QuantizedLayer(bool convolves, const ops::Attributes& attributes)
    : Layer(convolves ? "quantized_conv" : "quantized_linear", attributes),
      has_channels_last_(!convolves || attributes.flag("channels_last")),
      requantization_(requantization_in(attributes)) {
  if (convolves) convolving_.emplace(false, attributes);
  if (epilogue().scale.empty()) return;
  steps_ = {epilogue(), requantization_->bytes, !attributes.flag("dynamic")};
  steps_.then = requantization_->then;
  steps_.position = requantization_->position;
}

ops::OperatorPointer QuantizedLayer::with(ops::Attributes attributes) const {
  return std::make_shared<const QuantizedLayer>(convolving_.has_value(), attributes);
}

ops::OperatorPointer QuantizedLayer::with(Requantization requantization) const {
  ops::Attributes changed = attributes();
  changed.set("then", std::make_shared<const HeldRequantization>(std::move(requantization)));
  return with(std::move(changed));
}

ops::Types QuantizedLayer::infer(const ops::Inference& in) const {
  ops::Lengths shape = in[0].shape;
  if (!convolving_) {
    in.same(shape.back(), in[1].shape[1], "the lengths that a matrix product sums over");
    shape.back() = in[1].shape[0];
  } else if (has_channels_last_) {
    shape = channels_last(convolving_->result_shape(in, channels_first(std::move(shape)), in[1].shape));
  } else {
    shape = convolving_->result_shape(in, shape, in[1].shape);
  }
  ops::Types types = with_residual(in, std::move(shape));
  types[0].dtype = steps_.result_type();
  return types;
}

void QuantizedLayer::evaluate(const ops::Call& call) const {
  const Dims& x = call[0].shape;
  const Dims& weights = call[1].shape;
  const kernels::Convolution shape =
      convolving_ ? convolving_->describe(has_channels_last_ ? channels_first(x) : x, weights)
                  : kernels::Convolution{element_count(std::span(x).first(x.size() - 1)), 1, weights[1], weights[0]};
  const kernels::IntegerLayerData data{.out = call.out(),
                                       .x = call[0],
                                       .zero = call[zero_input],
                                       .residual = call[residual_input()],
                                       .scale = call.has(scale_input) ? *call[scale_input].as<float>() : 1,
                                       .has_channels_last = has_channels_last_};
  call[1].as<const kernels::IntegerFilters>()->convolve(shape, data, steps_);
}

std::vector<ops::Rows> QuantizedLayer::rows(const ops::Inference& in, const ops::Type& out) const {
  const bool by_pixels = has_channels_last_ && is_pointwise_convolution(attributes(), in[1]);
  const int64_t inner = by_pixels ? 1 : std::ssize(out.shape) - 1;
  return {{{inner, ops::Rows::whole, inner}, inner}};
}

std::optional<ops::AxisLink> QuantizedLayer::link(const ops::AxisQuery& query) const {
  return has_channels_last_ ? Layer::link(query) : convolving_->link(query);
}

const QuantizedLayer* as_quantized_layer(const graph::Node* node) {
  return node != nullptr ? dynamic_cast<const QuantizedLayer*>(node->op.get()) : nullptr;
}

}  // namespace serrate::backends::cpu
