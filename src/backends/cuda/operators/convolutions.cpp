// Convolutions: the rules that put their channels last, and their lowering.

#include "backends/cuda/operators/convolutions.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <stdexcept>

#include "backends/cuda/operators/convolver.h"
#include "backends/layout_rule.h"
#include "backends/packed_convolution.h"

namespace serrate::backends::cuda {
namespace {

/// It exists only to be lowered, so it is never folded and never left to the host.
class GpuConvolution final : public PackedConvolution {
 public:
  explicit GpuConvolution(const ops::Attributes& attributes) : PackedConvolution(attributes) {}

  ops::OperatorPointer with(ops::Attributes attributes) const override {
    return std::make_shared<const GpuConvolution>(attributes);
  }
  void evaluate(const ops::Call& /*call*/) const override { throw std::logic_error("a GPU's convolution on the host"); }
  double cost(const ops::Inference& /*in*/, const ops::Types& /*out*/) const override {
    return std::numeric_limits<double>::infinity();
  }
};

std::optional<graph::ValueId> join_padding(const passes::Match& match) {
  ops::Attributes attributes = match.node().op->attributes();
  const auto is = [](const ops::Attributes& all, std::string_view name, std::string_view usual) {
    return !all.has(name) || all.get<std::string>(name) == usual;
  };
  const std::optional<Dims> amounts = match["amounts"].known_integers();
  if (!amounts || !is(attributes, "auto_pad", "NOTSET") || !is(match.attributes("padded"), "mode", "constant") ||
      (match.has("value") && match["value"].scalar() != 0.0)) {
    return std::nullopt;
  }
  // Both list the starts of their axes and then the ends, but a convolution has none for the batch and the channels.
  const size_t rank = match["x"].rank();
  Dims pads = attributes.integers("pads", {});
  pads.resize(2 * (rank - 2));
  for (size_t index = 0; index < amounts->size(); ++index) {
    const int64_t amount = (*amounts)[index];
    if (amount == 0) continue;
    if (index % rank < 2 || amount < 0 || amount > INT32_MAX) return std::nullopt;
    int64_t& total = pads[index - 2 * (index / rank + 1)];
    total += amount;
    if (total > INT32_MAX) return std::nullopt;
  }
  attributes.set("pads", pads);
  return match.target().add("conv", {match.copy("x"), match.copy("weights"), match.copy("bias")}, attributes);
}

bool suits_gpu(const graph::Graph& graph, const graph::Node& node) {
  if (!is_convolution(graph, node) || graph[node.outputs[0]].dtype != DType::float32) return false;
  const auto has_known_shape = [&](graph::ValueId id) {
    return id == graph::omitted || (ops::to_numbers(graph[id].shape) && graph[id].count() != 0);
  };
  // The epilogue has an entry for each channel, and a file without weights can declare any number of them.
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), has_known_shape) &&
         graph[node.outputs[0]].shape[1].constant() <= (1 << 20);
}

graph::ValueId add_gpu_convolution(const passes::Match& match, graph::ValueId x) {
  const graph::ValueIds& inputs = match.node().inputs;
  graph::Rewriter& target = match.target();
  const graph::ValueId sums = target.add(std::make_shared<const GpuConvolution>(convolution_attributes(match)),
                                         {x, target.copy_of(inputs[1])})[0];
  const bool is_bias_computed =
      inputs.size() > 2 && inputs[2] != graph::omitted && !match.source()[inputs[2]].is_constant();
  return is_bias_computed ? target.add("add", {sums, target.copy_of(inputs[2])}) : sums;
}

std::optional<graph::ValueId> cancel_bias(const passes::Match& match) {
  const auto& layer = static_cast<const ops::Layer&>(*match.source().producer(match.id("sums"))->op);
  const ops::Attributes& norm = match.node().op->attributes();
  Epilogue epilogue = layer.epilogue();
  const int64_t channels = std::ssize(epilogue.shift);
  if (!norm.flag("channels_last") || norm.integer("num_groups", channels) != channels || epilogue.activates() ||
      std::ranges::all_of(epilogue.shift, [](float shift) { return shift == 0; }) ||
      !std::ranges::all_of(epilogue.shift, [](float shift) { return std::isfinite(shift); })) {
    return std::nullopt;
  }
  epilogue.shift.assign(channels, 0);
  const graph::ValueId sums =
      match.target().add(layer.with(ops::with_epilogue(layer.attributes(), std::move(epilogue))),
                         {match.copy("x"), match.copy("weights")})[0];
  return match.target().add(match.node().op, {sums, match.copy("residual")})[0];
}

/// Without a scale or a shift that changes nothing, so that a bare convolution needs no second pass.
Epilogue needed_steps(Epilogue epilogue) {
  if (std::ranges::all_of(epilogue.scale, [](float scale) { return scale == 1; })) epilogue.scale.clear();
  if (std::ranges::all_of(epilogue.shift, [](float shift) { return shift == 0; })) epilogue.shift.clear();
  return epilogue;
}

/// What a `packed_conv` launches.
class ConvolutionLaunch {
 public:
  ConvolutionLaunch(const Lowering& node, DType dtype)
      : layer_(std::static_pointer_cast<const PackedConvolution>(node.node().op)),
        convolver_(node.target(),
                   ops::Convolving(node.attributes().flag("transposed"), node.attributes())
                       .describe(*ops::to_numbers(node[1].shape)),
                   layer_->is_pointwise(node[1]), needed_steps(layer_->epilogue()), dtype,
                   node.has(2) ? std::optional(node.stored(2)) : std::nullopt),
        copier_(node.target().gpu, dtype) {
    if (!node[1].is_constant()) return;
    const ops::Constant given = node[1].constant();
    weights_ = node.target().upload({&given, 1}, convolver_.order_name() + kernel_type(dtype), [&] {
      const Strided reordered = convolver_.reordered(given.block());
      ops::Constant form = ops::Constant::empty(dtype, reordered.shape);
      ops::copy(form.block(), reordered);
      return form;
    });
  }

  void operator()(const ops::Call& call, Stream& stream) const {
    const Samples samples(call);
    // The kernels expect the samples one after the other in the input and the residual, and one set of weights.
    if (!call.samples.empty() && (!samples.varies(0) || samples.varies(1) || (call.has(2) && !samples.varies(2)))) {
      return samples.for_each([&](const ops::Call& sample) { (*this)(sample, stream); });
    }
    const Bytes weights = weights_ ? weights_ : reorder(stream, call[1]);
    convolver_.run(stream, shapes_of(call), {call[0].dtype, call.out().data, call[0].data, weights.get()},
                   call.has(2) ? call[2].data : nullptr);
  }

 private:
  /// Neighbours of one size become one batch.
  std::vector<kernels::Convolution> shapes_of(const ops::Call& call) const {
    const Samples samples(call);
    std::vector<kernels::Convolution> shapes;
    for (size_t sample = 0; sample < samples.size(); ++sample) {
      const std::span<const int64_t> shape = samples.input(0, sample).shape;
      if (sample > 0 && std::ranges::equal(shape.subspan(1), samples.input(0, sample - 1).shape.subspan(1))) {
        shapes.back().batch += shape[0];
      } else {
        shapes.push_back(layer_->describe(Dims(shape), call[1].shape));
      }
    }
    return shapes;
  }

  Bytes reorder(Stream& stream, const Strided& weights) const {
    const Strided in = convolver_.reordered(weights);
    Bytes out = stream.allocate(element_count(in.shape) * itemsize(in.dtype));
    copier_.copy(stream, [&](ops::Copying::Copy copy) { copy(contiguous(out.get(), in.dtype, in.shape), in); });
    return out;
  }

  std::shared_ptr<const PackedConvolution> layer_;
  Convolver convolver_;
  BlockCopier copier_;
  /// Null if the graph computes them.
  Bytes weights_;
};

std::optional<Lowered> lower_convolution(const Lowering& node) {
  const DType narrow = node.target().precision;
  const bool fits = (!node[1].is_constant() || fits_range(node[1], narrow)) &&
                    stays_in_range(static_cast<const ops::Layer&>(node.op()).epilogue(), narrow);
  const DType dtype = fits ? narrow : DType::float32;
  Lowered lowered = node.as_typed();
  lowered.inputs[0].dtype = lowered.results[0] = dtype;
  lowered.inputs[1] =
      node[1].is_constant() ? Lowered::Input{Place::anywhere, DType::float32} : Lowered::Input{Place::device, dtype};
  if (node.has(2)) lowered.inputs[2].dtype = node.stored(2);
  lowered.takes_offsets = lowered.is_heavy = true;
  lowered.launch = ConvolutionLaunch(node, dtype);
  return lowered;
}

std::optional<graph::ValueId> as_float_layer(const passes::Match& match) {
  const graph::Node& node = *match.source().producer(match.id("sums"));
  const bool convolves = node.op->name() == "integer_conv";
  if (match.source()[match.root()].dtype != DType::float32 || match["zero"].rank() > 0) return std::nullopt;
  if (!convolves && (!match["zero"].is_constant() || match["weights"].rank() != 2)) return std::nullopt;
  graph::Rewriter& target = match.target();
  graph::ValueId zeros = match.copy("zeros");
  if (convolves) {
    Dims shape(match["weights"].rank(), 1);
    shape[0] = match["zeros"].count().constant();
    zeros = target.add("reshape", {zeros, target.integers(shape)}, {{"allowzero", 1}});
  }
  const graph::ValueId one = target.constant(ops::Constant::scalar(DType::float32, 1));
  const graph::ValueIds centred = {target.add("dequantize", {match.copy("x"), one, match.copy("zero")}),
                                   target.add("dequantize", {match.copy("weights"), one, zeros})};
  // Rounding undoes what a library's transforms add, and keeps the scales out of the epilogue, where they round
  // otherwise.
  const graph::ValueId sums =
      target.add("round", {target.add(convolves ? "conv" : "matmul", centred, node.op->attributes())});
  if (!match.has("bias")) return sums;
  return target.add("add", {sums, target.add("cast", {match.copy("bias")}, {{"to", DType::float32}})});
}

}  // namespace

void multiply_bytes_as_floats(graph::Graph& graph) {
  using passes::any;
  using passes::constant;
  using passes::either;
  using passes::op;
  const std::vector inputs = {any("x"), constant("weights"), any("zero"), constant("zeros")};
  const passes::Pattern sums = either({op("integer_conv", inputs), op("integer_matmul", inputs)}).as("sums");
  const passes::Pattern floats = op("cast", {either({op("add", {sums, constant("bias")}), sums})});
  passes::apply({"float_layer", floats, as_float_layer}, graph, graph::ShapeChains::keep);
}

passes::Rule joined_padding_rule() {
  using passes::any;
  const passes::Pattern padded = passes::op("pad", {any("x"), any("amounts"), any("value"), passes::nothing()});
  return {"joined_padding", passes::op("conv", {padded.as("padded"), any("weights"), any("bias")}), join_padding};
}

passes::Rule convolution_rule() { return layout_rule(suits_gpu, add_gpu_convolution); }

passes::Rule cancelled_bias_rule() {
  using passes::any;
  const passes::Pattern sums = passes::op("packed_conv", {any("x"), any("weights"), passes::nothing()}).as("sums");
  return {"cancelled_bias", passes::op("fused_norm", {sums, any("residual")}), cancel_bias};
}

Lowerings convolution_lowerings() { return {{"packed_conv", lower_convolution}}; }

}  // namespace serrate::backends::cuda
