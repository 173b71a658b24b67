// Operators that draw random numbers.

#include <bit>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "onnx/indices.h"
#include "onnx/scope.h"

namespace serrate::onnx {
namespace {

/// Numbers from the operator `target`, for a result of that type: float64 for float64, and otherwise float32.
ValueId drawn(NodeContext& node, std::string_view target, ValueId shape, DType dtype, ops::Attributes settings = {}) {
  settings.set("type", dtype == DType::float64 ? dtype : DType::float32);
  settings.set("site", node.proto.number);
  if (const auto* whole = node.attributes.find<int64_t>("seed")) {
    settings.set("seed", *whole);
  } else if (node.attributes.has("seed")) {
    settings.set("seed", std::bit_cast<int64_t>(node.attributes.get<double>("seed")));
  }
  Level& level = node.scope.level();
  Level& top = level.outermost();
  ValueIds inputs{shape, level.bring(top, top.graph.add("draw", {}), "draw")};
  for (const auto& [home, number] : node.context.iterations) inputs.push_back(level.bring(*home, number, "iteration"));
  return node.graph.add(target, std::move(inputs), std::move(settings));
}

ValueId chances_like(NodeContext& node, ValueId x) {
  return drawn(node, "random_uniform", node.graph.add("shape", {x}), node.graph[x].dtype);
}

/// The largest number of a half type that lies below `bound`.
double half_below(DType dtype, double bound) {
  const Constant nearest = Constant::scalar(dtype, bound);
  const auto value = [&] { return *ops::Operand{{dtype, {}}, nearest.data.get()}.scalar(); };
  uint16_t& bits = *nearest.block().as<uint16_t>();
  constexpr uint16_t least_negative = 0x8001;
  if (value() >= bound) bits = value() == 0 ? least_negative : value() > 0 ? bits - 1 : bits + 1;
  return value();
}

ValueIds random_values(NodeContext& node, ValueId shape, DType dtype) {
  if (!is_float(dtype)) fail(ErrorKind::type, "expected a float type as dtype, got {}", name(dtype));
  if (node.target == "random_normal") {
    const ops::Attributes settings = {{"mean", node.attributes.number("mean", 0)},
                                      {"scale", node.attributes.number("scale", 1)}};
    return {cast_to(node, drawn(node, node.target, shape, dtype, settings), dtype)};
  }
  const double low = node.attributes.number("low", 0);
  const double high = node.attributes.number("high", 1);
  if (!(low <= high) || !std::isfinite(static_cast<float>(high - low))) {
    fail(ErrorKind::value, "expected a finite range from low to high, got {} to {}", low, high);
  }
  ValueId x = drawn(node, node.target, shape, dtype, {{"low", low}, {"high", high}});
  if (is_half(dtype) && low < high) x = node.graph.add("min", {x, number_like(node, x, half_below(dtype, high))});
  return {cast_to(node, x, dtype)};
}

ValueIds random_of_shape(NodeContext& node) {
  expect_inputs(node, 0);
  const ValueId shape = node.graph.integers(node.attributes.get<Dims>("shape"));
  return random_values(node, shape, type_attribute(node, "dtype", DType::float32));
}

ValueIds random_like(NodeContext& node) {
  expect_inputs(node, 1);
  const DType dtype = type_attribute(node, "dtype", node.type(0).dtype);
  return random_values(node, node.graph.add("shape", {node[0]}), dtype);
}

ValueIds bernoulli(NodeContext& node) {
  expect_inputs(node, 1);
  expect_floats(node, 0);
  const ValueId p = widened(node, node[0]);
  const ValueId happens = node.graph.add("less", {chances_like(node, p), p});
  return {cast_to(node, happens, type_attribute(node, "dtype", node.type(0).dtype))};
}

ValueIds multinomial(NodeContext& node) {
  expect_inputs(node, 1);
  expect_floats(node, 0);
  const DType dtype = type_attribute(node, "dtype", DType::int32);
  if (dtype != DType::int32 && dtype != DType::int64) {
    fail(ErrorKind::type, "expected int32 or int64 as dtype, got {}", name(dtype));
  }
  const ValueId count = node.graph.integers({node.attributes.integer("sample_size", 1)});
  const ValueId shape = node.graph.add("concat", {length_of(node, node[0], 0), count}, {{"axis", 0}});
  const ValueId chances = drawn(node, "random_uniform", shape, DType::float64);
  return {cast_to(node, node.graph.add("choose_classes", {cast_to(node, node[0], DType::float64), chances}), dtype)};
}

/// The share of the elements that a Dropout drops, which is 0 unless it trains.
ValueId dropped_share(NodeContext& node, DType dtype) {
  graph::Builder& graph = node.graph;
  const ValueId zero = scalar(node, dtype, 0);
  const ValueId ratio = node.has(1) ? cast_to(node, as_scalar(node, node[1]), dtype) : scalar(node, dtype, 0.5);
  const ValueId share = graph.add("where", {as_scalar(graph, node[2], DType::boolean, "training_mode"), ratio, zero});
  const ValueId is_valid =
      graph.add("and", {graph.add("greater_equal", {share, zero}), graph.add("less", {share, scalar(node, dtype, 1)})});
  return guarded(node, share, cast_to(node, graph.add("not", {is_valid}), DType::int64), {0, 0},
                 "0 ratios that are negative, or 1 or more");
}

ValueIds dropout(NodeContext& node) {
  expect_inputs(node, 3);
  graph::Builder& graph = node.graph;
  const DType dtype = node.type(0).dtype;
  const auto may_be_set = [&](size_t index) { return graph[node[index]].scalar() != 0.0; };
  if (node.has(2) && may_be_set(2) && (!node.has(1) || may_be_set(1))) {
    expect_floats(node, 0);
    const ValueId x = widened(node, node[0]);
    const ValueId share = dropped_share(node, graph[x].dtype);
    const ValueId kept = graph.add("greater_equal", {chances_like(node, x), share});
    const ValueId gain = graph.add("reciprocal", {graph.add("sub", {number_like(node, x, 1), share})});
    const ValueId factors = graph.add("where", {kept, gain, number_like(node, x, 0)});
    return {cast_to(node, graph.add("mul", {x, factors}), dtype), kept};
  }
  if (node.output_count == 1) return {node[0]};
  const ValueId kept = scalar(node, node.opset < 10 ? dtype : DType::boolean, 1);
  return {node[0], graph.add("expand", {kept, graph.add("shape", {node[0]})})};
}

}  // namespace

Translations random_nodes() {
  return {
      {"Bernoulli", "", "dtype seed", bernoulli},
      {"Dropout", "", "ratio seed", dropout},
      {"Multinomial", "", "dtype sample_size seed", multinomial},
      {"RandomNormal", "random_normal", "dtype mean scale seed shape", random_of_shape},
      {"RandomNormalLike", "random_normal", "dtype mean scale seed", random_like},
      {"RandomUniform", "random_uniform", "dtype high low seed shape", random_of_shape},
      {"RandomUniformLike", "random_uniform", "dtype high low seed", random_like},
  };
}

}  // namespace serrate::onnx
