// The rules that make a `QuantizedLayer`, and that take the conversions after it in.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/quantized/arithmetic.h"
#include "backends/cpu/quantized/conversions.h"
#include "backends/cpu/quantized/quantized.h"
#include "backends/cpu/quantized/quantized_layer.h"
#include "kernels/quantized/integer_convolution.h"

namespace serrate::backends::cpu {
namespace {

using graph::ValueId;
using kernels::IntegerEpilogue;

/// The operands of a convolution or a product, in the target graph.
struct ByteOperands {
  ValueId x;
  ValueId zero;
  ValueId weights;
  ValueId weight_zeros;
  /// The axis of the weights that counts the filters.
  size_t filter_axis;
};

bool convolves(const passes::Match& match) { return match.node().op->name().ends_with("conv"); }

/// Whether the weights are a matrix or filters that are constant and not empty, and `zeros` fit them.
bool has_plain_weights(const passes::Match& match, const ByteOperands& operands) {
  const graph::Value& weights = match.target()[operands.weights];
  const graph::Value& zeros = match.target()[operands.weight_zeros];
  return weights.data != nullptr && weights.count() != 0 && (convolves(match) || weights.rank() == 2) &&
         zeros.data != nullptr && (zeros.count() == 1 || zeros.count() == weights.shape[operands.filter_axis]);
}

ValueId add_quantized_layer(const passes::Match& match, const ByteOperands& operands, const ops::Attributes& attributes,
                            WeightCache& cache) {
  graph::Rewriter& target = match.target();
  const std::array sources = {target[operands.weights].constant(), target[operands.weight_zeros].constant()};
  Strided matrix = ops::around_axes(sources[0].block(), 1, 1);
  if (operands.filter_axis == 1) {
    std::swap(matrix.shape[0], matrix.shape[1]);
    std::swap(matrix.strides[0], matrix.strides[1]);
  }
  const ops::Attributes& settings = match.node().op->attributes();
  const kernels::Convolution shape = convolves(match) ? ops::Convolving(false, settings).describe(sources[0].shape)
                                                      : kernels::Convolution{0, 1, matrix.shape[1], matrix.shape[0]};
  ops::Constant filters = cache.prepare(sources, fmt::format("bytes {} {}", operands.filter_axis, settings.key()),
                                        [&] { return kernels::IntegerFilters(shape, matrix, sources[1].block()); });
  std::copy_n(matrix.shape.begin(), 2, filters.shape.begin());
  return target.add(std::make_shared<const QuantizedLayer>(convolves(match), attributes),
                    {operands.x, target.constant(filters), graph::omitted, operands.zero})[0];
}

/// A product whose data has a zero point of each call's own stays an `integer_linear`.
std::optional<ValueId> from_integers(const passes::Match& match, WeightCache& cache) {
  const graph::ValueIds inputs = copied_operands(match);
  const ByteOperands operands{inputs[0], inputs[2], inputs[1], inputs[3], convolves(match) ? 0U : 1U};
  const graph::Value& zero = match.target()[operands.zero];
  if (!has_plain_weights(match, operands) || zero.rank() > 0 || !(convolves(match) || zero.is_constant()))
    return std::nullopt;
  return add_quantized_layer(match, operands, match.node().op->attributes(), cache);
}

/// The scale of each filter's sums, if they have one. Where a filter reads a single channel, each channel of the data
/// may have its own.
std::optional<std::vector<float>> scales_of_sums(const Conversion& x, const Conversion& weights, int64_t filters,
                                                 bool reads_one_channel) {
  if (x.axis && (*x.axis != 1 || !reads_one_channel)) return std::nullopt;
  std::vector<float> scales(filters);
  for (int64_t filter = 0; filter < filters; ++filter) {
    const auto scale_in = [&](const Conversion& side) {
      return side.each[filter * std::ssize(side.each) / filters].scale;
    };
    scales[filter] = scale_in(x) * scale_in(weights);
    if (!std::isnormal(scales[filter])) return std::nullopt;
  }
  return scales;
}

std::optional<ValueId> from_floats(const passes::Match& match, WeightCache& cache) {
  graph::Rewriter& target = match.target();
  graph::ValueIds inputs = copied_operands(match);
  size_t filter_axis = convolves(match) ? 0 : 1;
  // Gemm's transpose. One that changes nothing has been folded.
  if (const graph::Node* turn = passes::made_by(target, inputs[1], "transpose"); turn != nullptr && filter_axis == 1) {
    inputs[1] = turn->inputs[0];
    filter_axis = 0;
  }
  const std::optional<Conversion> x = find_conversion(target, inputs[0], "dequantize");
  const std::optional<Conversion> weights = x ? find_conversion(target, inputs[1], "dequantize") : std::nullopt;
  if (!weights || weights->axis.value_or(filter_axis) != filter_axis) return std::nullopt;
  const ByteOperands operands{x->data, x->zero, weights->data, weights->zero, filter_axis};
  if (!has_plain_weights(match, operands)) return std::nullopt;
  const Dims shape = target[weights->data].constant().shape;
  const int64_t filters = shape[filter_axis];
  if (element_count(shape) / filters > IntegerEpilogue::most_depth) return std::nullopt;
  const auto scales = scales_of_sums(*x, *weights, filters, convolves(match) && shape[1] == 1);
  const auto bias = passes::per_channel(match.source(), match.node(), 2, filters, 0);
  if (!scales || !bias) return std::nullopt;
  return add_quantized_layer(match, operands, ops::with_epilogue(match.node().op->attributes(), {*scales, *bias}),
                             cache);
}

bool may_multiply_bytes(const graph::Graph& graph, const graph::Node& node) {
  const std::string_view name = node.op->name();
  if (name == "conv" || name == "matmul") return passes::made_by(graph, node.inputs[0], "dequantize") != nullptr;
  return name == "integer_conv" || (name == "integer_matmul" && graph[node.inputs[2]].is_constant());
}

bool is_quantized_layer(const graph::Graph& /*graph*/, const graph::Node& node) {
  return as_quantized_layer(&node) != nullptr;
}

/// The layer that gives a value of the source graph, in the target graph, if the value has one reader.
std::optional<graph::Node> layer_of(const passes::Match& match, ValueId id) {
  const graph::Node* node = match.target().producer(match.target().copy_of(id));
  const QuantizedLayer* layer = as_quantized_layer(node);
  if (layer == nullptr || match.source()[id].uses != 1 || layer->requantization().then) return std::nullopt;
  return *node;
}

/// Constant scales are left to the rule that takes any affine step into a layer.
std::optional<ValueId> absorb_cast(const passes::Match& match) {
  std::optional<graph::Node> node = layer_of(match, match.id("sums"));
  if (!node || match["sums"].dtype != DType::int32 || match["floats"].dtype != DType::float32) return std::nullopt;
  if (match.has("scale") && (match["scale"].rank() > 0 || match["scale"].is_constant())) return std::nullopt;
  const QuantizedLayer& layer = *as_quantized_layer(&*node);
  const graph::Type& sums = match["sums"];
  const size_t axis = layer.has_channels_last() ? sums.rank() - 1 : 1;
  const int64_t filters = sums.shape[axis].constant();
  Epilogue epilogue{std::vector(filters, 1.0F), std::vector(filters, 0.0F)};
  if (match.has("bias")) {
    const graph::Value& bias = match["bias"];
    const bool is_per_filter = bias.rank() == sums.rank() - axis && bias.shape[0] == filters && bias.count() == filters;
    if (match.has("scale") || (bias.rank() > 0 && !is_per_filter)) return std::nullopt;
    ops::copy(contiguous(epilogue.shift.data(), DType::float32, Dims{filters}),
              contiguous(bias.data, DType::int32, Dims{bias.count().constant()}));
  }
  ops::Attributes attributes = ops::with_epilogue(layer.attributes(), std::move(epilogue));
  if (match.has("scale")) {
    attributes.set("dynamic", 1);
    node->inputs.push_back(match.copy("scale"));
  }
  graph::Rewriter& target = match.target();
  const ValueId floats = target.add(layer.with(std::move(attributes)), node->inputs)[0];
  return match.has("scales") ? target.add("mul", {floats, match.copy("scales")}) : floats;
}

std::optional<ValueId> absorb_quantize(const passes::Match& match) {
  const std::optional<graph::Node> node = layer_of(match, match.node().inputs[0]);
  const auto conversion = node ? find_conversion(match.target(), copied_result(match), "quantize") : std::nullopt;
  if (!conversion) return std::nullopt;
  const QuantizedLayer& layer = *as_quantized_layer(&*node);
  const Epilogue& epilogue = layer.epilogue();
  const size_t channels = layer.has_channels_last() ? match.source()[match.root()].rank() - 1 : 1;
  // Only scales, shifts and a clamp are applied in registers.
  const bool is_affine = epilogue.slopes.empty() && epilogue.curve == Epilogue::Curve::none &&
                         node->inputs[layer.residual_input()] == graph::omitted;
  if (conversion->axis && (!is_affine || *conversion->axis != channels)) return std::nullopt;
  Requantization requantization;
  if (is_affine) {
    requantization.bytes = conversion->each;
  } else {
    requantization.then = kernels::ByteArithmetic{.result = conversion->each[0]};
  }
  return match.target().add(layer.with(std::move(requantization)), node->inputs)[0];
}

std::optional<ValueId> absorb_arithmetic(const passes::Match& match) {
  const kernels::ByteArithmetic& arithmetic = *arithmetic_of(&match.node());
  const graph::ValueIds& operands = match.node().inputs;
  if (operands.size() != 2 || !kernels::is_byte(arithmetic.result_type())) return std::nullopt;
  for (const size_t position : {0, 1}) {
    std::optional<graph::Node> node = layer_of(match, operands[position]);
    const graph::Value& other = match.source()[operands[1 - position]];
    // A constant is the same for every sample, so it would keep the layer from running packed.
    if (!node || other.is_constant() || other.shape != match.source()[operands[position]].shape) continue;
    const QuantizedLayer& layer = *as_quantized_layer(&*node);
    ValueId& residual = node->inputs[layer.residual_input()];
    if (residual != graph::omitted) continue;
    residual = match.target().copy_of(operands[1 - position]);
    return match.target().add(layer.with({layer.requantization().bytes, arithmetic, position}), node->inputs)[0];
  }
  return std::nullopt;
}

}  // namespace

passes::Rule quantized_layer_rule(WeightCache& weights) {
  std::vector<passes::Pattern> products;
  for (const char* name : {"conv", "matmul", "integer_conv", "integer_matmul"})
    products.push_back(passes::op(name, std::vector(4, passes::any())));
  const auto rewrite = [&weights](const passes::Match& match) {
    return match.node().op->name().starts_with("integer") ? from_integers(match, weights) : from_floats(match, weights);
  };
  return {"quantized_layer", passes::either(products), rewrite, may_multiply_bytes};
}

passes::Rule layer_scale_rule() {
  using passes::any;
  using passes::constant;
  using passes::either;
  using passes::op;
  const passes::Pattern floats =
      op("cast", {either({op("add", {any("sums"), constant("bias")}), any("sums")})}).as("floats");
  const passes::Pattern scale = either({passes::through("mul", {any("scale"), constant("scales")}), any("scale")});
  return {"layer_scale", either({op("mul", {floats, scale}), floats}), absorb_cast, is_quantized_layer};
}

passes::Rule requantize_rule() {
  using passes::any;
  const auto rewrite = [](const passes::Match& match) {
    return arithmetic_of(&match.node()) != nullptr ? absorb_arithmetic(match) : absorb_quantize(match);
  };
  return {"requantize",
          passes::either({passes::op("quantize", {any(), any(), any()}), passes::op("arithmetic", {any(), any()})}),
          rewrite, is_quantized_layer};
}

}  // namespace serrate::backends::cpu
