// Elementwise operators and casts.

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

ValueIds cast(Site& site) {
  if (!site.attributes.has("to")) fail(ErrorKind::value, "attribute \"to\" is missing");
  site.attributes = {{"to", type_attribute(site, "to", {})}};
  return direct(site);
}

ValueIds cast_like(Site& site) {
  expect_inputs(site, 2);
  return {cast_to(site, site[0], site.type(1).dtype)};
}

/// Takes any number of inputs, two at a time.
ValueIds variadic(Site& site) {
  ValueId total = site[0];
  for (size_t index = 1; index < site.inputs.size(); ++index) total = site.graph.add(site.target, {total, site[index]});
  return {total};
}

ValueIds mean(Site& site) {
  const ValueId total = variadic(site)[0];
  return {site.graph.add("div", {total, scalar(site, site.type(0).dtype, static_cast<double>(site.inputs.size()))})};
}

ValueIds modulo(Site& site) { return {site.graph.add(site.attributes.flag("fmod") ? "fmod" : "mod", site.inputs)}; }

/// A type that holds both operands of a power.
DType power_type(const Site& site) {
  const DType base = site.type(0).dtype;
  const DType exponent = site.type(1).dtype;
  if (base == exponent || base == DType::boolean) return base;
  if (is_integer(base) && is_integer(exponent)) return DType::int64;
  const std::optional<double> known = site.graph[site[1]].scalar();
  const bool is_narrow =
      known ? static_cast<float>(*known) == *known : exponent == DType::float32 || itemsize(exponent) < 4;
  return is_float(base) && base != DType::float64 && is_narrow ? DType::float32 : DType::float64;
}

/// The exponent may have another type than the base, which the result has.
ValueIds power(Site& site) {
  expect_inputs(site, 2);
  const DType base = site.type(0).dtype;
  const DType computed = power_type(site);
  return {
      cast_to(site, site.graph.add("pow", {cast_to(site, site[0], computed), cast_to(site, site[1], computed)}), base)};
}

ValueIds gelu(Site& site) {
  const std::string form =
      site.attributes.has("approximate") ? site.attributes.get<std::string>("approximate") : "none";
  if (form != "none" && form != "tanh") fail(ErrorKind::value, "expected \"none\" or \"tanh\", got \"{}\"", form);
  return {site.graph.add(form == "tanh" ? "gelu_tanh" : "gelu", site.inputs)};
}

ValueIds activation(Site& site, double alpha, double beta = 0) {
  site.attributes = {{"alpha", site.attributes.number("alpha", alpha)}};
  if (beta != 0) site.attributes.set("beta", beta);
  return direct(site);
}

ValueIds with_unit_alpha(Site& site) { return activation(site, 1); }
ValueIds leaky_relu(Site& site) { return activation(site, 0.01F); }
ValueIds elu(Site& site) { return activation(site, 1, 1); }
ValueIds selu(Site& site) { return activation(site, 1.6732632F, site.attributes.number("gamma", 1.050701F)); }
ValueIds hard_sigmoid(Site& site) { return activation(site, 0.2F, site.attributes.number("beta", 0.5)); }
ValueIds hard_swish(Site& site) { return activation(site, 1.0 / 6, 0.5); }

ValueIds shrink(Site& site) {
  const DType dtype = site.type(0).dtype;
  site.inputs[0] = widened(site, site[0]);
  const ValueId y = activation(site, site.attributes.number("lambd", 0.5), site.attributes.number("bias", 0))[0];
  // Through int64, so that what a narrower integer cannot hold wraps.
  return {cast_to(site, is_integer(dtype) && itemsize(dtype) < 8 ? cast_to(site, y, DType::int64) : y, dtype)};
}

ValueIds parametric_relu(Site& site) {
  const DType dtype = site.type(0).dtype;
  if (is_integer(dtype)) {
    const ValueId negative = site.graph.add("less", {site[0], scalar(site, dtype, 0)});
    return {site.graph.add("where", {negative, site.graph.add("mul", site.inputs), site[0]})};
  }
  if (site.type(1).dtype == dtype) {
    for (const size_t index : {0, 1}) site.inputs[index] = widened(site, site[index]);
  }
  return {cast_to(site, direct(site)[0], dtype)};
}

ValueIds bit_shift(Site& site) {
  site.attributes.get<std::string>("direction");
  const bool left = site.attributes.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return {site.graph.add(left ? "shift_left" : "shift_right", site.inputs)};
}

ValueIds clip(Site& site) {
  expect_inputs(site, 3);
  ValueId x = site[0];
  const auto bound = [&](size_t index, std::string_view attribute, std::string_view op) {
    if (site.has(index)) x = site.graph.add(op, {x, reshaped(site, site[index], {})});
    if (!site.attributes.has(attribute)) return;
    x = site.graph.add(op, {x, scalar(site, site.type(0).dtype, site.attributes.get<double>(attribute))});
  };
  bound(1, "min", "max");
  bound(2, "max", "min");
  return {x};
}

ValueIds is_infinite(Site& site) {
  expect_inputs(site, 1);
  expect_floats(site, 0);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto equals = [&](std::string_view attribute, double value) {
    const double wanted = site.attributes.flag(attribute, true) ? value : std::nan("");
    return site.graph.add("equal", {site[0], scalar(site, site.type(0).dtype, wanted)});
  };
  return {site.graph.add("or", {equals("detect_negative", -infinity), equals("detect_positive", infinity)})};
}

ValueIds dropout(Site& site) {
  expect_inputs(site, 3);
  ValueId x = site[0];
  if (site.has(2))
    x = site.graph.add("dropout", {x, site.has(1) ? site[1] : scalar(site, DType::float32, 0.5), site[2]});
  const ValueId kept = scalar(site, site.opset < 10 ? site.type(0).dtype : DType::boolean, 1);
  return site.output_count == 1 ? ValueIds{x}
                                : ValueIds{x, site.graph.add("expand", {kept, site.graph.add("shape", {x})})};
}

}  // namespace

Translations elementwise_nodes() {
  return {
      {"Abs", "abs"},
      {"Acos", "acos"},
      {"Acosh", "acosh"},
      {"Add", "add"},
      {"And", "and"},
      {"Asin", "asin"},
      {"Asinh", "asinh"},
      {"Atan", "atan"},
      {"Atanh", "atanh"},
      {"BitCast", "bit_cast", "to", cast},
      {"BitShift", "", "direction", bit_shift},
      {"BitwiseAnd", "bit_and"},
      {"BitwiseNot", "bit_not"},
      {"BitwiseOr", "bit_or"},
      {"BitwiseXor", "bit_xor"},
      {"Cast", "cast", "to saturate round_mode", cast},
      {"CastLike", "cast", "saturate round_mode", cast_like},
      {"Ceil", "ceil"},
      {"Celu", "celu", "alpha", with_unit_alpha},
      {"Clip", "", "min max", clip},
      {"Cos", "cos"},
      {"Cosh", "cosh"},
      {"Div", "div"},
      {"Dropout", "", "ratio seed", dropout},
      {"Elu", "selu", "alpha", elu},
      {"Equal", "equal"},
      {"Erf", "erf"},
      {"Exp", "exp"},
      {"Floor", "floor"},
      {"Gelu", "gelu", "approximate", gelu},
      {"Greater", "greater"},
      {"GreaterOrEqual", "greater_equal"},
      {"HardSigmoid", "hard_sigmoid", "alpha beta", hard_sigmoid},
      {"HardSwish", "hard_swish", "", hard_swish},
      {"IsInf", "", "detect_negative detect_positive", is_infinite},
      {"IsNaN", "is_nan"},
      {"LeakyRelu", "leaky_relu", "alpha", leaky_relu},
      {"Less", "less"},
      {"LessOrEqual", "less_equal"},
      {"Log", "log"},
      {"Max", "max", "", variadic},
      {"Mean", "add", "", mean},
      {"Min", "min", "", variadic},
      {"Mish", "mish"},
      {"Mod", "mod", "fmod", modulo},
      {"Mul", "mul"},
      {"Neg", "neg"},
      {"Not", "not"},
      {"Or", "or"},
      {"PRelu", "prelu", "", parametric_relu},
      {"Pow", "pow", "", power},
      {"Reciprocal", "reciprocal"},
      {"Relu", "relu"},
      {"Round", "round"},
      {"Selu", "selu", "alpha gamma", selu},
      {"Shrink", "shrink", "bias lambd", shrink},
      {"Sigmoid", "sigmoid"},
      {"Sign", "sign"},
      {"Sin", "sin"},
      {"Sinh", "sinh"},
      {"Softplus", "softplus"},
      {"Softsign", "softsign"},
      {"Sqrt", "sqrt"},
      {"Sub", "sub"},
      {"Sum", "add", "", variadic},
      {"Swish", "swish", "alpha", with_unit_alpha},
      {"Tan", "tan"},
      {"Tanh", "tanh"},
      {"ThresholdedRelu", "thresholded_relu", "alpha", with_unit_alpha},
      {"Where", "where"},
      {"Xor", "xor"},
  };
}

}  // namespace serrate::onnx
