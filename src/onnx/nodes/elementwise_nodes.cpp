// Elementwise operators and casts.

#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/composing.h"

namespace serrate::onnx {
namespace {

/// A cast from or to 16-bit floats is marked as the file's own, which may be meant to round: see passes/half_floats.h.
/// ONNX Runtime's converter also widens the operands of each node that it leaves in float32, and means nothing by that.
ops::Attributes cast_attributes(const NodeContext& node, DType target) {
  bool is_written = is_half(node.type(0).dtype);
  for (const char* name : {"_cast_to_fp32_node", "_input_cast", "graph_output_cast"}) {
    is_written = is_written && node.proto.name.find(name) == std::string::npos;
  }
  if (is_written || is_half(target)) return {{"to", target}, {"written", 1}};
  return {{"to", target}};
}

ValueIds cast(NodeContext& node) {
  if (!node.attributes.has("to")) fail(ErrorKind::value, "attribute \"to\" is missing");
  node.attributes = cast_attributes(node, type_attribute(node, "to", {}));
  return direct(node);
}

ValueIds cast_like(NodeContext& node) {
  expect_inputs(node, 2);
  return {node.graph.add("cast", {node[0]}, cast_attributes(node, node.type(1).dtype))};
}

/// Takes any number of inputs, two at a time.
ValueIds variadic(NodeContext& node) {
  ValueId total = node[0];
  for (size_t index = 1; index < node.inputs.size(); ++index) total = node.graph.add(node.target, {total, node[index]});
  return {total};
}

ValueIds mean(NodeContext& node) {
  const ValueId total = variadic(node)[0];
  return {node.graph.add("div", {total, scalar(node, node.type(0).dtype, static_cast<double>(node.inputs.size()))})};
}

ValueIds modulo(NodeContext& node) {
  return {node.graph.add(node.attributes.flag("fmod") ? "fmod" : "mod", node.inputs)};
}

/// A type that holds both operands of a power.
DType power_type(const NodeContext& node) {
  const DType base = node.type(0).dtype;
  const DType exponent = node.type(1).dtype;
  if (base == exponent || base == DType::boolean) return base;
  if (is_integer(base) && is_integer(exponent)) return DType::int64;
  const std::optional<double> known = node.graph[node[1]].scalar();
  const bool is_narrow =
      known ? static_cast<float>(*known) == *known : exponent == DType::float32 || itemsize(exponent) < 4;
  return is_float(base) && base != DType::float64 && is_narrow ? DType::float32 : DType::float64;
}

/// The exponent may have another type than the base, which the result has.
ValueIds power(NodeContext& node) {
  expect_inputs(node, 2);
  const DType base = node.type(0).dtype;
  const DType computed = power_type(node);
  return {
      cast_to(node, node.graph.add("pow", {cast_to(node, node[0], computed), cast_to(node, node[1], computed)}), base)};
}

ValueIds gelu(NodeContext& node) {
  const std::string form =
      node.attributes.has("approximate") ? node.attributes.get<std::string>("approximate") : "none";
  if (form != "none" && form != "tanh") fail(ErrorKind::value, "expected \"none\" or \"tanh\", got \"{}\"", form);
  return {node.graph.add(form == "tanh" ? "gelu_tanh" : "gelu", node.inputs)};
}

ValueIds activation(NodeContext& node, double alpha, double beta = 0) {
  node.attributes = {{"alpha", node.attributes.number("alpha", alpha)}};
  if (beta != 0) node.attributes.set("beta", beta);
  return direct(node);
}

ValueIds with_unit_alpha(NodeContext& node) { return activation(node, 1); }
ValueIds leaky_relu(NodeContext& node) { return activation(node, 0.01F); }
ValueIds elu(NodeContext& node) { return activation(node, 1, 1); }
ValueIds selu(NodeContext& node) { return activation(node, 1.6732632F, node.attributes.number("gamma", 1.050701F)); }
ValueIds hard_sigmoid(NodeContext& node) { return activation(node, 0.2F, node.attributes.number("beta", 0.5)); }
ValueIds hard_swish(NodeContext& node) { return activation(node, 1.0 / 6, 0.5); }

ValueIds shrink(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  node.inputs[0] = widened(node, node[0]);
  const ValueId y = activation(node, node.attributes.number("lambd", 0.5), node.attributes.number("bias", 0))[0];
  // Through int64, so that what a narrower integer cannot hold wraps.
  return {cast_to(node, is_integer(dtype) && itemsize(dtype) < 8 ? cast_to(node, y, DType::int64) : y, dtype)};
}

ValueIds parametric_relu(NodeContext& node) {
  const DType dtype = node.type(0).dtype;
  if (is_integer(dtype)) {
    const ValueId negative = node.graph.add("less", {node[0], scalar(node, dtype, 0)});
    return {node.graph.add("where", {negative, node.graph.add("mul", node.inputs), node[0]})};
  }
  if (node.type(1).dtype == dtype) {
    for (const size_t index : {0, 1}) node.inputs[index] = widened(node, node[index]);
  }
  return {cast_to(node, direct(node)[0], dtype)};
}

ValueIds bit_shift(NodeContext& node) {
  node.attributes.get<std::string>("direction");
  const bool left = node.attributes.choice("direction", {"LEFT", "RIGHT"}) == 0;
  return {node.graph.add(left ? "shift_left" : "shift_right", node.inputs)};
}

ValueIds clip(NodeContext& node) {
  expect_inputs(node, 3);
  ValueId x = node[0];
  const auto bound = [&](size_t index, std::string_view attribute, std::string_view op) {
    if (node.has(index)) x = node.graph.add(op, {x, reshaped(node, node[index], {})});
    if (!node.attributes.has(attribute)) return;
    x = node.graph.add(op, {x, scalar(node, node.type(0).dtype, node.attributes.get<double>(attribute))});
  };
  bound(1, "min", "max");
  bound(2, "max", "min");
  return {x};
}

ValueIds is_infinite(NodeContext& node) {
  expect_inputs(node, 1);
  expect_floats(node, 0);
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto equals = [&](std::string_view attribute, double value) {
    const double wanted = node.attributes.flag(attribute, true) ? value : std::nan("");
    return node.graph.add("equal", {node[0], scalar(node, node.type(0).dtype, wanted)});
  };
  return {node.graph.add("or", {equals("detect_negative", -infinity), equals("detect_positive", infinity)})};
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
      {"Elu", "selu", "alpha", elu},
      {"Equal", "equal"},
      {"Erf", "erf"},
      {"Exp", "exp"},
      {"Expm1", "expm1"},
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
      {"Log1p", "log1p"},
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
