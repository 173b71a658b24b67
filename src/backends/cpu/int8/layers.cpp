// The operators of int8, and the pass that puts them in. Quantised rows are three values: their elements, and a scale
// and a zero point for each row.

#include <map>
#include <utility>

#include "backends/cpu/int8/int8.h"
#include "graph/builder.h"
#include "kernels/products/int8_linear.h"
#include "kernels/reductions/normalize.h"
#include "ops/layer.h"

namespace serrate::backends::cpu {
namespace {

/// The attribute of an operator whose last three results are quantised rows.
struct Quantizing final : ops::Opaque {
  /// `holder` keeps it alive.
  Quantizing(const kernels::RowQuantizer& held, Bytes holder) : quantizer(held), owner(std::move(holder)) {}
  std::string text() const override { return "rows"; }

  /// Appends the types of quantised rows, for floats of this shape.
  void add_types(ops::Types& types, ops::Lengths shape) const {
    shape.back() = quantizer.row_bytes();
    types.push_back({DType::uint8, shape});
    shape.back() = 1;
    types.push_back({DType::float32, shape});
    types.push_back({DType::int32, shape});
  }

  const kernels::RowQuantizer& quantizer;
  Bytes owner;
};
using QuantizingPointer = std::shared_ptr<const Quantizing>;

ops::Attributes with_quantizing(ops::Attributes attributes, const QuantizingPointer& quantizing) {
  if (quantizing) attributes.set("quantizes", quantizing);
  return attributes;
}

kernels::QuantizedRows quantized_results(const ops::Call& call) {
  const std::span<const Strided> parts = call.outputs.last(3);
  return {parts[0].as<uint8_t>(), parts[1].as<float>(), parts[2].as<int32_t>()};
}

/// For data that no norm and no int8 layer makes.
class QuantizeRows final : public ops::Operator {
 public:
  explicit QuantizeRows(const QuantizingPointer& quantizing)
      : Operator("quantize_rows", with_quantizing({}, quantizing)), quantizing_(*quantizing) {}

  ops::Types infer(const ops::Inference& in) const override {
    in.same(in[0].shape.back(), quantizing_.quantizer.depth(), "the lengths that a matrix product sums over");
    ops::Types types;
    quantizing_.add_types(types, in[0].shape);
    return types;
  }
  void evaluate(const ops::Call& call) const override {
    const int64_t depth = quantizing_.quantizer.depth();
    kernels::quantize_rows(quantized_results(call), quantizing_.quantizer, element_count(call[0].shape) / depth,
                           [&](kernels::Interval rows, float*) { return call[0].as<float>() + rows.begin * depth; });
  }
  std::vector<ops::Rows> rows(const ops::Inference& /*in*/, const ops::Type& /*out*/) const override {
    return {{{1}, 1}};
  }

 private:
  const Quantizing& quantizing_;
};

/// A layer norm or an RMS norm along the last axis. Its floats are a first result only if something reads them.
class QuantizingNorm final : public ops::Operator {
 public:
  QuantizingNorm(const ops::OperatorPointer& norm, const QuantizingPointer& quantizing, bool gives_floats)
      : Operator(norm->name(), with_quantizing(norm->attributes(), quantizing)),
        norm_(norm),
        quantizing_(*quantizing),
        epsilon_(static_cast<float>(attributes().get<double>("epsilon"))),
        gives_floats_(gives_floats) {}

  ops::Types infer(const ops::Inference& in) const override {
    ops::Types types = norm_->infer(in);
    types.resize(gives_floats_ ? 1 : 0);
    quantizing_.add_types(types, in[0].shape);
    return types;
  }
  void evaluate(const ops::Call& call) const override {
    const int64_t depth = quantizing_.quantizer.depth();
    const auto optional = [&](size_t index) { return call.has(index) ? call[index].data : nullptr; };
    const auto normalize = [&](kernels::Interval rows, float* scratch) {
      float* out = gives_floats_ ? call.out().as<float>() + rows.begin * depth : scratch;
      const Dims shape = {rows.size(), depth};
      kernels::layer_norm(contiguous(out, DType::float32, shape),
                          contiguous(call[0].as<float>() + rows.begin * depth, DType::float32, shape), optional(1),
                          optional(2), epsilon_, name() == "layer_norm");
      return out;
    };
    kernels::quantize_rows(quantized_results(call), quantizing_.quantizer, element_count(call[0].shape) / depth,
                           normalize);
  }
  std::vector<ops::Rows> rows(const ops::Inference& /*in*/, const ops::Type& /*out*/) const override {
    return {{{1}, 1}};
  }

 private:
  ops::OperatorPointer norm_;
  const Quantizing& quantizing_;
  float epsilon_;
  bool gives_floats_;
};

/// Inputs: the elements of quantised rows, the weights, optionally a residual, and the rows' scales and zero points.
/// With `next`, it gives quantised rows too, and no floats.
class Int8Linear final : public ops::Layer {
 public:
  Int8Linear(const ops::Attributes& attributes, const kernels::Int8Matrix& weights, const QuantizingPointer& next)
      : Layer("linear", with_quantizing(attributes, next)),
        completed_(weights.completed(epilogue())),
        next_(next.get()) {}

  ops::Types infer(const ops::Inference& in) const override {
    ops::Lengths shape = in[0].shape;
    shape.back() = in[1].shape[1];
    ops::Types types = with_residual(in, shape);
    if (next_ == nullptr) return types;
    types.clear();
    next_->add_types(types, std::move(shape));
    return types;
  }
  void evaluate(const ops::Call& call) const override {
    const kernels::Int8Matrix& weights = *call[1].as<const kernels::Int8Matrix>();
    const kernels::QuantizedRows x{call[0].as<uint8_t>(), call[3].as<float>(), call[4].as<int32_t>()};
    const int64_t rows = element_count(call[3].shape);
    if (next_ == nullptr) return weights.multiply(call.out().as<float>(), x, rows, completed_, residual(call));
    weights.multiply(quantized_results(call), next_->quantizer, x, rows, completed_, residual(call));
  }
  std::vector<ops::Rows> rows(const ops::Inference& /*in*/, const ops::Type& /*out*/) const override {
    return {{{1, ops::Rows::whole, 1, 1, 1}, 1}};
  }

 private:
  Epilogue completed_;
  const Quantizing* next_;
};

class Int8Lowering {
 public:
  explicit Int8Lowering(const graph::Graph& graph)
      : source_(graph), target_(graph, graph.input_types(), graph::ShapeChains::fold) {
    for (const graph::Node& node : graph.nodes) {
      if (!is_int8_layer(node)) continue;
      const QuantizingPointer& quantizing = quantizing_for(node);
      Readers& readers = readers_.try_emplace(node.inputs[0], Readers{quantizing}).first->second;
      if (readers.quantizing == quantizing) ++readers.count;
    }
  }

  graph::Graph run() {
    return target_.run([&](const graph::Node& node) -> std::optional<graph::ValueId> {
      const auto readers = readers_.find(node.outputs[0]);
      if (is_int8_layer(node)) return add_layer(node, readers != readers_.end() ? &readers->second : nullptr);
      if (readers != readers_.end() && is_row_norm(node, readers->second)) return add_norm(node, readers->second);
      return std::nullopt;
    });
  }

 private:
  /// The int8 layers that read one value in the same way.
  struct Readers {
    QuantizingPointer quantizing;
    int count = 0;
    /// The quantised rows in the new graph, if the value's producer gives them.
    graph::ValueIds rows = {};
  };

  const kernels::Int8Matrix& matrix_of(const graph::Node& layer) const {
    return *reinterpret_cast<const kernels::Int8Matrix*>(source_[layer.inputs[1]].memory.get());
  }

  /// One object for each quantiser, so that the builder knows two nodes that quantise alike.
  const QuantizingPointer& quantizing_for(const graph::Node& layer) {
    const kernels::RowQuantizer& quantizer = matrix_of(layer).quantizer();
    QuantizingPointer& found = quantizings_[&quantizer];
    if (!found) found = std::make_shared<const Quantizing>(quantizer, source_[layer.inputs[1]].memory);
    return found;
  }

  bool is_row_norm(const graph::Node& node, const Readers& readers) const {
    if (node.op->name() != "layer_norm" && node.op->name() != "rms_norm") return false;
    const graph::Value& x = source_[node.inputs[0]];
    return normalize_axis(node.op->attributes().get<int64_t>("axis"), x.rank()) + 1 == std::ssize(x.shape) &&
           x.shape.back() == readers.quantizing->quantizer.depth();
  }

  graph::ValueId add_norm(const graph::Node& node, Readers& readers) {
    graph::ValueIds inputs;
    for (const graph::ValueId id : node.inputs) inputs.push_back(target_.copy_of(id));
    const bool gives_floats = source_[node.outputs[0]].uses > readers.count;
    const graph::ValueIds results =
        target_.add(std::make_shared<const QuantizingNorm>(node.op, readers.quantizing, gives_floats), inputs);
    readers.rows.assign(results.end() - 3, results.end());
    return results[0];
  }

  graph::ValueIds rows_for(const graph::Node& layer) {
    const Readers& readers = readers_.at(layer.inputs[0]);
    const QuantizingPointer& quantizing = quantizing_for(layer);
    if (readers.quantizing == quantizing && !readers.rows.empty()) return readers.rows;
    return target_.add(std::make_shared<const QuantizeRows>(quantizing), {target_.copy_of(layer.inputs[0])});
  }

  graph::ValueId add_layer(const graph::Node& node, Readers* readers) {
    const graph::Value& result = source_[node.outputs[0]];
    const bool quantizes = readers != nullptr && readers->count == result.uses &&
                           result.shape.back() == readers->quantizing->quantizer.depth();
    const auto op = std::make_shared<const Int8Linear>(node.op->attributes(), matrix_of(node),
                                                       quantizes ? readers->quantizing : nullptr);
    const graph::ValueIds x = rows_for(node);
    const graph::ValueId residual = node.inputs.size() > 2 ? target_.copy_of(node.inputs[2]) : graph::omitted;
    const graph::ValueIds results = target_.add(op, {x[0], target_.copy_of(node.inputs[1]), residual, x[1], x[2]});
    if (quantizes) readers->rows = results;
    return results[0];
  }

  const graph::Graph& source_;
  graph::Rewriter target_;
  std::map<const kernels::RowQuantizer*, QuantizingPointer> quantizings_;
  std::map<graph::ValueId, Readers> readers_;
};

}  // namespace

void lower_int8_layers(graph::Graph& graph) { graph = Int8Lowering(graph).run(); }

}  // namespace serrate::backends::cpu
