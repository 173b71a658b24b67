// Between floats and the small integers that stand for them, and convolution of those.

#include <algorithm>
#include <array>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/quantized/integer_convolution.h"
#include "ops/axis_link.h"
#include "ops/shape_rules/convolving.h"

namespace serrate::ops {
namespace {

/// Inputs: the data, float32 scales, and zero points. These two broadcast to the data, or with `block_size` have its
/// rank and one entry for each block along `axis`.
class Conversion : public Operator {
 public:
  Conversion(bool quantizes, const Attributes& attributes)
      : quantizes_(quantizes),
        axis_(attributes.integer("axis", 0)),
        block_(attributes.integer("block_size", 0)),
        precision_(attributes.has("precision") ? attributes.get<DType>("precision") : DType::float32) {
    if (block_ < 0 || block_ > symbolic::longest) fail(ErrorKind::value, "cannot have blocks of {}", block_);
  }

  Types infer(const Inference& in) const override {
    const DType dtype = in[2].dtype;
    if (!is_integer(dtype) || (itemsize(dtype) > 2 && (quantizes_ || dtype != DType::int32))) {
      fail(ErrorKind::type, "expected integers of 8 or 16 bits{}, got {}", quantizes_ ? "" : " or int32",
           serrate::name(dtype));
    }
    if (!quantizes_ && in[0].dtype != dtype) {
      fail(ErrorKind::type, "expected zero points of the data's type {}, got {}", serrate::name(in[0].dtype),
           serrate::name(dtype));
    }
    Lengths covered = in[0].shape;
    if (block_ > 0) {
      Expr& length = covered[normalize_axis(axis_, covered.size())];
      length = floor_divide(length + (block_ - 1), block_);
    }
    for (const size_t index : {1, 2}) {
      in.expect_rank(index, block_ > 0 ? covered.size() : 0, covered.size());
      auto wanted = covered.end() - std::ssize(in[index].shape);
      for (const Expr& length : in[index].shape) {
        if (length != 1 || block_ > 0)
          in.same(length, *wanted, "the number of scales or zero points and what they cover");
        ++wanted;
      }
    }
    return {{quantizes_ ? dtype : DType::float32, in[0].shape}};
  }

  void evaluate(const Call& call) const override {
    if (element_count(call.out().shape) == 0) return;
    if (block_ == 0) return convert({call.out(), call[0], call[1], call[2]});
    const size_t axis = normalize_axis(axis_, call[0].shape.size());
    const int64_t length = call[0].shape[axis];
    convert_blocks(call, axis, 0, length / block_, block_);
    convert_blocks(call, axis, length / block_, 1, length % block_);
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(out.rank() - std::max(in[1].rank(), in[2].rank()), in, out);
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override { return query.kept(); }

  /// Biases and other small constants are not worth keeping as integers, and fusions look for them as floats. The
  /// filters of a convolution may be few, and still do much work.
  bool widens_weights(const Inference& in) const override {
    return !quantizes_ && in[0].data != nullptr &&
           (in[0].rank() > 2 || (in[0].rank() == 2 && in[0].count().constant() > most_contents));
  }

 private:
  /// The result, the data, the scales and the zero points.
  using Operands = std::array<Strided, 4>;

  void convert(const Operands& operands) const {
    const auto& [out, x, scale, zero] = operands;
    quantizes_ ? kernels::quantize(out, x, scale, zero, precision_) : kernels::dequantize(out, x, scale, zero);
  }

  /// `count` blocks of `size` from block `first` on, as (outer axes, blocks, size, inner axes).
  void convert_blocks(const Call& call, size_t axis, int64_t first, int64_t count, int64_t size) const {
    if (count == 0 || size == 0) return;
    Operands operands = {call.out(), call[0], call[1], call[2]};
    for (size_t index = 0; index < operands.size(); ++index) {
      const Strided whole = around_axes(operands[index], axis, axis);
      const bool is_data = index < 2;
      const int64_t step = whole.strides[1] * (is_data ? std::min(block_, whole.shape[1]) : 1);
      operands[index] = {whole.data + first * step * itemsize(whole.dtype),
                         whole.dtype,
                         {whole.shape[0], count, size, whole.shape[2]},
                         {whole.strides[0], step, is_data ? whole.strides[1] : 0, 1}};
    }
    convert(operands);
  }

  bool quantizes_;
  int64_t axis_;
  int64_t block_;
  DType precision_;
};

/// The scale and the zero point with which uint8 covers a whole tensor. Under `map` that is one sample.
class QuantizationRange : public Operator {
 public:
  Types infer(const Inference& in) const override {
    if (in[0].dtype != DType::float32) fail(ErrorKind::type, "expected float32, got {}", in[0].text());
    return {{DType::float32, {}}, {DType::uint8, {}}};
  }
  void evaluate(const Call& call) const override {
    kernels::fit_quantization(call.outputs[0], call.outputs[1], call[0]);
  }
};

/// Inputs: the data, the weights, the data's one zero point, and one for the weights or for each filter.
class IntegerConvolution : public Operator {
 public:
  explicit IntegerConvolution(const Attributes& attributes) : convolving_(false, attributes) {}

  Types infer(const Inference& in) const override {
    in.expect_rank(0, 3, 5);
    const Lengths shape = convolving_.result_shape(in, in[0].shape, in[1].shape);
    in.expect_rank(2, 0, 0);
    if (in[3].count() != 1) in.same(in[3].count(), shape[1], "the numbers of zero points and of filters");
    return {{DType::int32, shape}};
  }

  void evaluate(const Call& call) const override {
    const kernels::Convolution shape = convolving_.describe(call[0].shape, call[1].shape);
    kernels::IntegerFilters(shape, around_axes(call[1], 1, 1), call[3])
        .convolve(shape, {.out = call.out(), .x = call[0], .zero = call[2], .has_channels_last = false});
  }

  std::optional<AxisLink> link(const AxisQuery& query) const override { return convolving_.link(query); }
  bool slides_kernel() const override { return true; }
  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  Convolving convolving_;
};

}  // namespace

Family quantize_operators() {
  return {
      {"quantize", 3, 3, create<Conversion, true>},
      {"dequantize", 3, 3, create<Conversion, false>},
      {"integer_conv", 4, 4, create<IntegerConvolution>},
      {"quantization_range", 1, 1, create<QuantizationRange>},
  };
}

}  // namespace serrate::ops
