#include "ops/layer.h"

#include <fmt/ranges.h>

#include <array>
#include <string>
#include <utility>
#include <vector>

namespace serrate::ops {
namespace {

struct HeldEpilogue final : Opaque {
  explicit HeldEpilogue(Epilogue held) : epilogue(std::move(held)) {}

  /// As in "bias+gelu".
  std::string text() const override {
    static constexpr std::array curves = {"", "gelu", "gelu_tanh", "tanh", "sigmoid", "swish", "hard_swish"};
    std::vector<std::string> steps;
    if (!epilogue.shift.empty()) steps.emplace_back(epilogue.scale.empty() ? "bias" : "affine");
    if (!epilogue.slopes.empty()) steps.emplace_back("leaky");
    if (epilogue.clamps()) {
      steps.push_back(epilogue.is_relu() ? "relu" : fmt::format("clip[{}, {}]", epilogue.low, epilogue.high));
    }
    if (epilogue.curve != Epilogue::Curve::none) steps.emplace_back(curves.at(static_cast<size_t>(epilogue.curve)));
    return fmt::format("{}", fmt::join(steps, "+"));
  }

  Epilogue epilogue;
};

const Epilogue* epilogue_in(const Attributes& attributes) {
  static const Epilogue none;
  const auto* held = attributes.find<std::shared_ptr<const Opaque>>("epilogue");
  return held != nullptr ? &dynamic_cast<const HeldEpilogue&>(**held).epilogue : &none;
}

}  // namespace

Layer::Layer(const Attributes& attributes) : epilogue_(epilogue_in(attributes)) {}

Layer::Layer(std::string_view name, Attributes attributes)
    : Operator(name, std::move(attributes)), epilogue_(epilogue_in(this->attributes())) {}

Types Layer::with_residual(const Inference& in, Lengths shape) const {
  const size_t input = residual_input();
  for (size_t axis = 0; in.has(input) && axis < shape.size(); ++axis) {
    in.same(shape[axis], in[input].shape[axis], "the lengths of a result and of its residual");
  }
  return {{DType::float32, std::move(shape)}};
}

Attributes with_epilogue(Attributes attributes, Epilogue epilogue) {
  attributes.set("epilogue", std::make_shared<const HeldEpilogue>(std::move(epilogue)));
  return attributes;
}

}  // namespace serrate::ops
