// Operators on signals, whose last axis holds a real part, or a real and an imaginary one.

#include "base/fail.h"
#include "kernels/copy.h"
#include "kernels/products/fourier.h"
#include "ops/operator.h"
#include "ops/shape_rules/given.h"

namespace serrate::ops {
namespace {

/// Inputs: the signal, optionally the length of the transform, and its axis.
class FourierTransform : public Operator {
 public:
  explicit FourierTransform(const Attributes& attributes)
      : inverse_(attributes.flag("inverse")), one_sided_(attributes.flag("onesided")) {}

  Types infer(const Inference& in) const override {
    check_signal(in);
    Type out = in[0];
    out.shape.back() = mirrors() ? 1 : 2;
    if (const std::optional<size_t> axis = signal_axis(in)) {
      const Expr given = in[0].shape[*axis];
      const Expr length = in.has(1) ? given_length(in, 1, "dft_length", 1) : mirrors() ? given * 2 - 2 : given;
      if (length.known().value_or(1) < 1) fail(ErrorKind::value, "the signal {} is too short", in[0].text());
      out.shape[*axis] = one_sided_ && !inverse_ ? floor_divide(length, 2) + 1 : length;
    } else if (in.has(1) || one_sided_) {
      for (size_t other = 0; other + 1 < out.rank(); ++other) out.shape[other] = in.unknown();
    }
    return {out};
  }

  void evaluate(const Call& call) const override {
    const size_t axis = normalize_axis(read_integers(call[2])[0], call[0].shape.size());
    const auto lines = [&](const Strided& block) {
      const std::span<const int64_t> shape = block.shape;
      const int64_t inner = element_count(shape.subspan(axis + 1, shape.size() - axis - 2));
      const Dims merged = {element_count(shape.first(axis)), shape[axis], inner, shape.back()};
      return contiguous(block.data, block.dtype, merged);
    };
    const int64_t length = call.has(1) ? read_integers(call[1])[0] : (inverse_ ? call.out() : call[0]).shape[axis];
    kernels::fourier_transform(lines(call.out()), lines(call[0]), {length, inverse_, mirrors()});
  }

  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    const std::optional<size_t> axis = signal_axis(in);
    return axis ? rows_before(*axis, in, out) : std::vector<Rows>();
  }

  bool shape_reads(size_t input) const override { return input > 0; }
  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 private:
  bool mirrors() const { return inverse_ && one_sided_; }

  void check_signal(const Inference& in) const {
    in.expect_floats(0);
    in.expect_rank(0, 2);
    const std::optional<int64_t> parts = in[0].shape.back().known();
    const int64_t most = one_sided_ && !inverse_ ? 1 : 2;
    if (parts && (*parts < 1 || *parts > most)) {
      fail(ErrorKind::value, "expected a last axis of {}, got {}", most == 1 ? "1 for a one-sided transform" : "1 or 2",
           in[0].text());
    }
  }

  static std::optional<size_t> signal_axis(const Inference& in) {
    in.same(Expr(in.list_size(2)), 1, "the number of axes and 1");
    const std::optional<Dims> axes = in.axes(2, in[0].rank());
    if (!axes) return std::nullopt;
    if (contains(*axes, in[0].rank() - 1)) fail(ErrorKind::value, "the last axis holds the parts, and is no signal");
    return (*axes)[0];
  }

  bool inverse_;
  bool one_sided_;
};

/// Inputs: (batch, length, parts), the step and the length of a frame. Gives (batch, frames, frame length, parts).
class Frames : public Operator {
 public:
  Types infer(const Inference& in) const override {
    in.expect_rank(0, 3, 3);
    const Expr step = given_length(in, 1, "frame_step", 1);
    const Expr length = given_length(in, 2, "frame_length", 1);
    const Lengths& shape = in[0].shape;
    if (provably_less(shape[1], length)) {
      fail(ErrorKind::value, "the signal {} is shorter than a frame of {}", in[0].text(), length.text());
    }
    return {{in[0].dtype, {shape[0], floor_divide(shape[1] - length, step) + 1, length, shape[2]}}};
  }

  void evaluate(const Call& call) const override {
    const Dims& strides = call[0].strides;
    const int64_t step = std::min(read_integers(call[1])[0], call[0].shape[1]);
    kernels::copy(call.out(),
                  {call[0].data, call[0].dtype, call.out().shape, {strides[0], step * strides[1], strides[1], 1}});
  }

  bool shape_reads(size_t input) const override { return input > 0; }
};

/// Inputs: the number of bands, the length of the transform, the sample rate, and the two edges in hertz.
class MelWeights : public Operator {
 public:
  Types infer(const Inference& in) const override {
    given_length(in, 2, "sample_rate", 1);
    for (const size_t index : {3, 4}) in.same(in[index].count(), 1, "the number of elements in an edge and 1");
    const Expr frequencies = floor_divide(given_length(in, 1, "dft_length", 1), 2) + 1;
    return {{DType::float64, {frequencies, given_length(in, 0, "num_mel_bins")}}};
  }

  void evaluate(const Call& call) const override {
    kernels::mel_weights(call.out(), {read_integers(call[1])[0], read_integers(call[2])[0], given_number(call, 3),
                                      given_number(call, 4)});
  }

  bool shape_reads(size_t input) const override { return input < 3; }
};

}  // namespace

Family signal_operators() {
  return {
      {"dft", 1, 3, create<FourierTransform>},
      {"frames", 3, 3, create<Frames>},
      {"mel_weights", 5, 5, create<MelWeights>},
  };
}

}  // namespace serrate::ops
