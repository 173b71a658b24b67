// The layers that ONNX Runtime's own operators are made of, as standard ONNX of opset 13 or later.

#include <cmath>
#include <numbers>

#include "base/types.h"
#include "conversion/standard_forms.h"

namespace serrate::onnx {
namespace {

/// Operators that take the same inputs as a standard one, and some of its attributes.
const std::map<std::string_view, std::string> layer_types = {
    {"average_pool", "AveragePool"},
    {"conv", "Conv"},
    {"cos", "Cos"},
    {"gather_nd", "GatherND"},
    {"greater", "Greater"},
    {"hard_sigmoid", "HardSigmoid"},
    {"integer_conv", "ConvInteger"},
    {"integer_matmul", "MatMulInteger"},
    {"leaky_relu", "LeakyRelu"},
    {"less", "Less"},
    {"matmul", "MatMul"},
    {"max", "Max"},
    {"max_pool", "MaxPool"},
    {"min", "Min"},
    {"not", "Not"},
    {"or", "Or"},
    {"reciprocal", "Reciprocal"},
    {"relu", "Relu"},
    {"sigmoid", "Sigmoid"},
    {"sin", "Sin"},
    {"softmax", "Softmax"},
    {"softplus", "Softplus"},
    {"softsign", "Softsign"},
    {"sqrt", "Sqrt"},
    {"tanh", "Tanh"},
    {"thresholded_relu", "ThresholdedRelu"},
};

template <class T>
void keep_attributes(const Export& it, std::initializer_list<const char*> names, Settings& settings) {
  for (const char* name : names) {
    if (const T* value = it.attributes().find<T>(name)) settings.emplace(name, *value);
  }
}

Names same_layer(const Export& it) {
  if (it.attributes().flag("flatten")) return {};
  Settings settings;
  keep_attributes<int64_t>(it, {"axis", "batch_dims", "ceil_mode", "count_include_pad", "group"}, settings);
  keep_attributes<double>(it, {"alpha", "beta"}, settings);
  keep_attributes<Dims>(it, {"dilations", "kernel_shape", "pads", "strides"}, settings);
  keep_attributes<std::string>(it, {"auto_pad"}, settings);
  // Without this attribute ours has a beta of 0, and the standard's has 0.5.
  if (it.node.op->name() == "hard_sigmoid") settings.emplace("beta", 0.0);
  return {it.out.add(layer_types.at(it.node.op->name()), it.inputs, settings)};
}

Name like_input(const Export& it, double value) { return it.out.scalar(it.type(0).dtype, value); }

/// x · (1 + curve) / 2.
Names gated_by(const Export& it, const Name& curve) {
  const Name gate = it.out.add("Add", {curve, like_input(it, 1)});
  return {it.out.add("Mul", {it.out.add("Mul", {it[0], gate}), like_input(it, 0.5)})};
}

Names exact_gelu(const Export& it) {
  return gated_by(it, it.out.add("Erf", {it.out.add("Div", {it[0], like_input(it, std::numbers::sqrt2)})}));
}

Names tanh_gelu(const Export& it) {
  Fragment& out = it.out;
  const Name cube = out.add("Mul", {it[0], out.add("Mul", {it[0], it[0]})});
  const Name inner = out.add("Add", {it[0], out.add("Mul", {cube, like_input(it, 0.044715)})});
  return gated_by(it, out.add("Tanh", {out.add("Mul", {inner, like_input(it, std::sqrt(2 / std::numbers::pi))})}));
}

Names swish(const Export& it) {
  const double alpha = it.attributes().get<double>("alpha");
  const Name x = alpha == 1 ? it[0] : it.out.add("Mul", {it[0], like_input(it, alpha)});
  return {it.out.add("Mul", {it[0], it.out.add("Sigmoid", {x})})};
}

Names hard_swish(const Export& it) {
  const Settings ramp = {{"alpha", it.attributes().get<double>("alpha")}, {"beta", it.attributes().number("beta", 0)}};
  return {it.out.add("Mul", {it[0], it.out.add("HardSigmoid", {it[0]}, ramp)})};
}

Names selu(const Export& it) {
  const Settings settings = {{"alpha", it.attributes().get<double>("alpha")},
                             {"gamma", it.attributes().number("beta", 0)}};
  return {it.out.add("Selu", {it[0]}, settings)};
}

Names rms_norm(const Export& it) {
  Fragment& out = it.out;
  const Name squares = out.add("Mul", {it[0], it[0]});
  const Name mean = out.add("ReduceMean", {squares}, {{"axes", axes_from(it.axis(), it.type(0).rank())}});
  const Name epsilon = like_input(it, it.attributes().get<double>("epsilon"));
  return {out.add("Div", {it[0], out.add("Sqrt", {out.add("Add", {mean, epsilon})})})};
}

Names reduction(const Export& it) {
  const std::optional<Dims> axes = it.has(1) ? it.type(1).known_integers() : std::nullopt;
  if (!axes) return {};
  return {it.out.add(it.node.op->name() == "reduce_sum" ? "ReduceSum" : "ReduceMean", {it[0]},
                     {{"axes", *axes}, {"keepdims", it.attributes().integer("keepdims", 1)}})};
}

Names pieces(const Export& it) {
  Dims sizes;
  for (const ValueId id : it.node.outputs) {
    const std::optional<int64_t> size = it.graph[id].shape[it.axis()].known();
    if (!size) return {};
    sizes.push_back(*size);
  }
  return it.out.node("Split", {it[0]}, sizes.size(), {{"axis", it.axis()}, {"split", sizes}}).outputs;
}

Names quantization_range(const Export& it) {
  const Names results = it.out.node("DynamicQuantizeLinear", it.inputs, 3).outputs;
  return {results[1], results[2]};
}

/// With one scale for all elements, or one for each index of an axis.
Names quantization(const Export& it) {
  const graph::Type& scales = it.type(1);
  if (!it.attributes().key().empty() || scales.shape != it.type(2).shape || itemsize(it.type(2).dtype) > 1) return {};
  const std::string type = it.node.op->name() == "quantize" ? "QuantizeLinear" : "DequantizeLinear";
  if (scales.rank() == 0) return {it.out.add(type, it.inputs)};
  if (scales.count() != scales.shape[0]) return {};
  const auto as_vector = [&](size_t index) { return it.out.squeeze(it[index], axes_from(1, scales.rank())); };
  const auto axis = static_cast<int64_t>(it.type(0).rank() - scales.rank());
  return {it.out.add(type, {it[0], as_vector(1), as_vector(2)}, {{"axis", axis}})};
}

Names rotation(const Export& it) {
  Fragment& out = it.out;
  const int64_t pairs = it.type(1).shape[2].known().value_or(0);
  if (pairs == 0) return {};
  const bool are_neighbours = it.attributes().flag("interleaved");
  const auto elements = [&](int64_t start, int64_t end, int64_t step) {
    return out.add("Slice",
                   {it[0], out.integers({start}), out.integers({end}), out.integers({3}), out.integers({step})});
  };
  const Name first = are_neighbours ? elements(0, 2 * pairs, 2) : elements(0, pairs, 1);
  const Name second = are_neighbours ? elements(1, 2 * pairs, 2) : elements(pairs, 2 * pairs, 1);
  const auto times = [&](const Name& x, size_t angles) { return out.add("Mul", {x, out.unsqueeze(it[angles], {2})}); };
  Names parts = {out.add("Sub", {times(first, 1), times(second, 2)}),
                 out.add("Add", {times(first, 2), times(second, 1)})};
  if (are_neighbours) {
    const Name both = out.add("Concat", {out.unsqueeze(parts[0], {4}), out.unsqueeze(parts[1], {4})}, {{"axis", 4}});
    parts = {out.add("Reshape", {both, out.integers({0, 0, 0, 2 * pairs})})};
  }
  if (it.type(0).shape[3] != 2 * pairs) parts.push_back(elements(2 * pairs, INT64_MAX, 1));
  return {out.add("Concat", parts, {{"axis", 3}})};
}

/// Each place of the cache picks its token from the past, the new ones and one of zeros, which lie in a row.
Names cache(const Export& it) {
  Fragment& out = it.out;
  const auto joined = [&](const Names& lists) { return out.add("Concat", lists, {{"axis", 0}}); };
  const Name fresh = out.transpose(it[0], {0, 2, 1, 3});
  const Name outer = out.lengths(fresh, {0, 1});
  const Name width = out.lengths(fresh, {3});
  Names tokens = {fresh, out.add("Expand", {it[1], joined({outer, out.integers({1}), width})})};
  if (it.has(4)) tokens.insert(tokens.begin(), it[4]);
  const Name held = it.has(4) ? out.lengths(it[4], {2}) : out.integers({0});
  const Name room = out.add("Max", {held, out.add("Reshape", {it.as_int64(3), out.integers({1})})});
  const Name places =
      out.add("Range", {out.scalar(DType::int64, 0), out.squeeze(room, {0}), out.scalar(DType::int64, 1)});
  const Name kept = out.unsqueeze(it.as_int64(2), {1});
  const Name later = out.add("Add", {held, out.add("Min", {out.add("Sub", {places, kept}), out.lengths(fresh, {2})})});
  const Name picked = out.unsqueeze(out.add("Where", {out.add("Less", {places, kept}), places, later}), {1, 3});
  const Name indices = out.add("Expand", {picked, joined({outer, room, width})});
  return {out.add("GatherElements", {out.add("Concat", tokens, {{"axis", 2}}), indices}, {{"axis", 2}})};
}

}  // namespace

StandardForms layer_forms() {
  StandardForms forms = {
      {"append_to_cache", cache}, {"dequantize", quantization},
      {"gelu", exact_gelu},       {"gelu_tanh", tanh_gelu},
      {"hard_swish", hard_swish}, {"quantization_range", quantization_range},
      {"quantize", quantization}, {"reduce_mean", reduction},
      {"reduce_sum", reduction},  {"rms_norm", rms_norm},
      {"rotate_pairs", rotation}, {"selu", selu},
      {"split", pieces},          {"swish", swish},
  };
  for (const auto& [ours, theirs] : layer_types) forms.emplace(ours, same_layer);
  return forms;
}

}  // namespace serrate::onnx
