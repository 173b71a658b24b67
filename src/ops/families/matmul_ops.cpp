// Matrix products.

#include <array>
#include <map>

#include "base/fail.h"
#include "kernels/products/integer_matmul.h"
#include "kernels/products/linear.h"
#include "kernels/products/matmul.h"
#include "ops/axis_link.h"
#include "ops/operator.h"
#include "ops/prepared.h"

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
  const auto shaped = [](const Strided& x, const Dims& shape) { return kernels::contiguous(x.data, x.dtype, shape); };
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

/// A product with packed weights. Inputs: the data, and optionally a bias and a residual.
class Layer : public Operator {
 public:
  explicit Layer(const Attributes& attributes) {
    if (!attributes.has("activation")) return;
    using kernels::Unary;
    static const std::map<std::string, Unary> activations = {{"relu", Unary::relu},
                                                             {"gelu", Unary::gelu},
                                                             {"gelu_tanh", Unary::gelu_tanh},
                                                             {"tanh", Unary::tanh},
                                                             {"sigmoid", Unary::sigmoid}};
    activation_ = activations.at(attributes.get<std::string>("activation"));
  }

  std::vector<Rows> rows(const Inference& /*in*/, const Type& /*out*/) const override {
    return {{{1, Rows::whole, 1}, 1}};
  }

 protected:
  static Lengths shape(const Inference& in, int64_t depth, int64_t columns) {
    in.same(in[0].shape.back(), depth, inner_lengths);
    Lengths shape = in[0].shape;
    shape.back() = columns;
    if (in.has(2)) in.same(product(shape), in[2].count(), "the sizes of a product and its residual");
    return shape;
  }

  static const float* optional(const Call& call, size_t index) {
    return call.has(index) ? call[index].as<const float>() : nullptr;
  }
  kernels::Epilogue epilogue(const Call& call) const { return {optional(call, 1), optional(call, 2), activation_}; }

 private:
  std::optional<kernels::Unary> activation_;
};

class Linear : public Layer {
 public:
  explicit Linear(const Attributes& attributes)
      : Layer(attributes), weights_(find_form<kernels::PackedMatrix>(attributes, "weights")) {}

  Types infer(const Inference& in) const override {
    return {{in[0].dtype, shape(in, weights_->depth(), weights_->columns())}};
  }

  void evaluate(const Call& call) const override {
    weights_->multiply(call.out().as<float>(), call[0].as<float>(), element_count(call[0].shape) / weights_->depth(),
                       epilogue(call));
  }

 private:
  const kernels::PackedMatrix* weights_;
};

/// Further inputs: the data's one zero point, and optionally its one scale and a scale for each column. With those the
/// result is float32, and only then can it have a bias, a residual or an activation.
class IntegerLinear : public Layer {
 public:
  explicit IntegerLinear(const Attributes& attributes)
      : Layer(attributes), weights_(find_form<kernels::PackedIntegers>(attributes, "weights")) {}

  Types infer(const Inference& in) const override {
    return {{in.has(4) ? DType::float32 : DType::int32, shape(in, weights_->depth(), weights_->columns())}};
  }

  void evaluate(const Call& call) const override {
    const size_t last = call[0].shape.size() - 1;
    Strided x = around_axes(call[0], last, last);
    x = kernels::contiguous(x.data, x.dtype, std::span<const int64_t>(x.shape).first(2));
    const kernels::ProductScales scales{call.has(4) ? *optional(call, 4) : 1, optional(call, 5)};
    weights_->multiply(call.out().data, x, call[3], scales, epilogue(call));
  }

 private:
  const kernels::PackedIntegers* weights_;
};

}  // namespace

Family matmul_operators() {
  return {
      {"matmul", 2, 2, create<Matmul>},
      {"linear", 1, 3, create<Linear>},
      {"integer_matmul", 4, 4, create<IntegerMatmul>},
      {"integer_linear", 1, 6, create<IntegerLinear>},
  };
}

}  // namespace serrate::ops
