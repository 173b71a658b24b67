// Matrix products.

#include <array>

#include "base/fail.h"
#include "kernels/products/integer_matmul.h"
#include "kernels/products/linear.h"
#include "kernels/products/matmul.h"
#include "ops/axis_link.h"
#include "ops/chunk.h"
#include "ops/layer.h"

namespace serrate::ops {
namespace {

constexpr std::string_view inner_lengths = "the lengths that a matrix product sums over";

/// As in NumPy, a vector counts as one row on the left, and as one column on the right.
Lengths product_shape(const Inference& in) {
  in.expect_rank(0, 1);
  in.expect_rank(1, 1);
  const std::span<const Expr> a = in[0].shape;
  const std::span<const Expr> b = in[1].shape;
  const auto stack = [](std::span<const Expr> shape) { return shape.first(std::max<size_t>(shape.size(), 2) - 2); };
  in.same(a.back(), b[stack(b).size()], inner_lengths);
  Lengths shape = in.broadcast(stack(a), stack(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return shape;
}

double products(const Inference& in, const Type& out) {
  return extent(out) * static_cast<double>(in[0].shape.back().constant());
}

/// The result and the two operands, with vectors as matrices.
std::array<Strided, 3> as_matrices(const Call& call) {
  Dims a = call[0].shape;
  Dims b = call[1].shape;
  Dims out = call.out().shape;
  if (b.size() == 1) {
    b.push_back(1);
    out.push_back(1);
  }
  if (a.size() == 1) {
    a = {1, a[0]};
    out.back() = 1;
    out.push_back(b.back());
  }
  const auto shaped = [](const Strided& x, const Dims& shape) { return contiguous(x.data, x.dtype, shape); };
  return {shaped(call.out(), out), shaped(call[0], a), shaped(call[1], b)};
}

class Matmul : public Operator {
 public:
  Types infer(const Inference& in) const override {
    in.expect_numbers(0);
    return {{in.common_dtype(0, 1), product_shape(in)}};
  }

  void evaluate(const Call& call) const override {
    const auto [out, a, b] = as_matrices(call);
    kernels::matmul(out, a, b);
  }

  std::vector<Rows> rows(const Inference& in, const Type& /*out*/) const override {
    if (in[1].rank() <= 2) return {{{1, Rows::whole}, static_cast<int64_t>(in[1].rank()) - 1}};
    return in[0].rank() >= 2 ? std::vector<Rows>{{{2, 2}, 2, true}} : std::vector<Rows>();
  }

  std::optional<AxisLink> link_operand(const AxisQuery& query) const override {
    // Weights on the left mix the rows of each column, as a pointwise convolution does.
    const bool is_column = query.in[0].data != nullptr && query.axis > 0 && query.is(-1);
    return is_column ? AxisLink{std::ssize(query.result().shape) - 1} : Operator::link_operand(query);
  }
  double cost(const Inference& in, const Types& out) const override {
    return Operator::cost(in, out) + products(in, out[0]);
  }
};

/// Throws unless input `zeros` broadcasts to the bytes of input `data`, and is the same all along their axis `summed`.
void check_zero_points(const Inference& in, size_t data, size_t zeros, size_t summed) {
  if (in[data].dtype != DType::int8 && in[data].dtype != DType::uint8) {
    fail(ErrorKind::type, "expected int8 or uint8, got {}", in[data].text());
  }
  in.expect_rank(zeros, 0, in[data].rank());
  size_t axis = in[data].rank() - in[zeros].rank();
  for (const Expr& length : in[zeros].shape) {
    if (length != 1)
      in.same(length, axis == summed ? 1 : in[data].shape[axis], "the numbers of zero points and of lines");
    ++axis;
  }
}

/// The product of two operands less their zero points, which are the next two inputs.
class IntegerMatmul : public Operator {
 public:
  Types infer(const Inference& in) const override {
    const Type out{DType::int32, product_shape(in)};
    check_zero_points(in, 0, 2, in[0].rank() - 1);
    check_zero_points(in, 1, 3, std::max<size_t>(in[1].rank(), 2) - 2);
    return {out};
  }

  void evaluate(const Call& call) const override {
    const auto [out, a, b] = as_matrices(call);
    kernels::integer_matmul(out, a, b, call[2], call[3]);
  }

  std::vector<Rows> rows(const Inference& in, const Type& /*out*/) const override {
    if (in[1].rank() > 2 || in[2].rank() > 0) return {};
    return {{{1}, static_cast<int64_t>(in[1].rank()) - 1}};
  }

  double cost(const Inference& in, const Types& out) const override {
    return Operator::cost(in, out) + products(in, out[0]);
  }
};

/// A product with a constant matrix that is not empty. Inputs: the data, the matrix, and optionally a residual.
template <class Form>
class LinearLayer : public Layer, public PreparesWeights<Form> {
 public:
  explicit LinearLayer(const Attributes& attributes) : Layer(attributes) {}

  void evaluate(const Call& call) const final { this->evaluate_with(this->prepare(call), call); }
  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const final {
    return {{{1, Rows::whole, 1}, 1}};
  }
  double cost(const Inference& in, const Types& out) const final {
    return Operator::cost(in, out) + products(in, out[0]);
  }

 protected:
  static Lengths result_shape(const Inference& in) {
    in.same(in[0].shape.back(), in[1].shape[0], inner_lengths);
    Lengths shape = in[0].shape;
    shape.back() = in[1].shape[1];
    return shape;
  }
};

class Linear : public LinearLayer<kernels::PreparedMatrix> {
 public:
  using LinearLayer::LinearLayer;

  Types infer(const Inference& in) const override { return with_residual(in, result_shape(in)); }

  kernels::PreparedMatrix prepare(const Call& call) const override { return kernels::PreparedMatrix(call[1]); }
  void evaluate_with(const kernels::PreparedMatrix& weights, const Call& call) const override {
    weights.multiply({call.out().as<float>(), call[0].as<float>(), residual(call)},
                     element_count(call[0].shape) / weights.depth(), epilogue());
  }
};

/// Further inputs: the zero points of the matrix, the data's one zero point, and optionally the data's one scale and a
/// scale for each column. With scales the result is float32, and only then can it have an epilogue or a residual.
class IntegerLinear : public LinearLayer<kernels::PreparedIntegers> {
 public:
  using LinearLayer::LinearLayer;

  Types infer(const Inference& in) const override {
    return in.has(5) ? with_residual(in, result_shape(in)) : Types{{DType::int32, result_shape(in)}};
  }

  kernels::PreparedIntegers prepare(const Call& call) const override { return {call[1], call[weight_zeros_input]}; }
  void evaluate_with(const kernels::PreparedIntegers& weights, const Call& call) const override {
    const auto is_shared = [&](size_t input) { return call.has(input) && call.samples[input].offsets.empty(); };
    if (!call.samples.empty() && !is_shared(0) && !is_shared(residual_input())) return multiply_chunk(weights, call);
    for_each_sample(call, [&](const Call& sample) { multiply_sample(weights, sample); });
  }

  /// Under dynamic quantisation each sample has a scale and a zero point of its own.
  bool takes_offsets() const override { return true; }

 private:
  void multiply_chunk(const kernels::PreparedIntegers& weights, const Call& call) const {
    const std::span<const int64_t> offsets = call.samples[0].offsets;
    std::vector<uint8_t> zeros;
    std::vector<float> scales;
    for (size_t sample = 0; sample + 1 < offsets.size(); ++sample) {
      const auto own = [&](size_t input) { return call.samples[input].offsets.empty() ? 0 : sample; };
      const int64_t rows = offsets[sample + 1] / weights.depth();
      zeros.resize(rows, call[4].as<uint8_t>()[own(4)]);
      if (call.has(5)) scales.resize(rows, call[5].as<float>()[own(5)]);
    }
    const int64_t rows = std::ssize(zeros);
    weights.multiply(
        call.out().data, contiguous(call[0].data, call[0].dtype, Dims{rows, weights.depth()}),
        contiguous(zeros.data(), call[0].dtype, Dims{rows, 1}),
        call.has(5) ? kernels::ProductScales{1, call[6].as<float>(), scales.data()} : kernels::ProductScales(),
        epilogue(), residual(call));
  }

  void multiply_sample(const kernels::PreparedIntegers& weights, const Call& call) const {
    const Dims shape = {element_count(call[0].shape) / weights.depth(), weights.depth()};
    const auto scales =
        call.has(5) ? kernels::ProductScales{*call[5].as<float>(), call[6].as<float>()} : kernels::ProductScales();
    weights.multiply(call.out().data, contiguous(call[0].data, call[0].dtype, shape), call[4], scales, epilogue(),
                     residual(call));
  }
};

}  // namespace

Family matmul_operators() {
  return {
      {"matmul", 2, 2, create<Matmul>},
      {"linear", 2, 3, create<Linear>},
      {"integer_matmul", 4, 4, create<IntegerMatmul>},
      {"integer_linear", 2, 7, create<IntegerLinear>},
  };
}

}  // namespace serrate::ops
