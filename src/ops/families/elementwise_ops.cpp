// Operators that work on each element alone, with ONNX's rule that operands have one type.

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "kernels/elementwise/activations.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/elementwise/float_runs.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

using kernels::Binary;
using kernels::Unary;

/// The value cast to int32. An expression cannot wrap around, so a cast that might overflow is left to run time.
std::optional<Expr> as_int32(const Expr& value) {
  if (value.is_constant()) return static_cast<int32_t>(value.constant());
  const symbolic::Range range = bounds(value);
  return range.low >= INT32_MIN && range.high <= INT32_MAX ? std::optional(value) : std::nullopt;
}

class Elementwise : public Operator {
 public:
  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    std::vector<Rows> ways;
    for (size_t inner = 0; inner < out.rank(); ++inner) {
      Rows& way = ways.emplace_back(Rows{{}, static_cast<int64_t>(inner), true});
      for (size_t k = 0; k < in.size(); ++k) way.inputs.push_back(static_cast<int64_t>(std::min(inner, in[k].rank())));
    }
    return ways;
  }

  std::optional<Lengths> contents(const Inference& in, const Type& out) const override {
    // Narrower integers would wrap where an expression does not.
    if (out.dtype != DType::int64 && out.dtype != DType::int32 && out.dtype != DType::boolean) return std::nullopt;
    const auto count = static_cast<size_t>(out.count().constant());
    std::vector<Lengths> operands;
    for (size_t k = 0; k < in.size(); ++k) {
      std::optional<Lengths> elements = in[k].integers();
      if (!elements || (elements->size() != 1 && elements->size() != count)) return std::nullopt;
      operands.push_back(std::move(*elements));
    }
    Lengths results;
    for (size_t index = 0; index < count; ++index) {
      Lengths arguments;
      for (const Lengths& operand : operands) arguments.push_back(operand[index % operand.size()]);
      std::optional<Expr> result = apply(arguments);
      if (result && out.dtype == DType::int32) result = as_int32(*result);
      if (!result) return std::nullopt;
      results.push_back(*result);
    }
    return results;
  }

  Labels labels() const override { return Labels::keeps; }

 private:
  /// The operation on symbolic integers, where an expression can say it.
  virtual std::optional<Expr> apply(const Lengths& /*arguments*/) const { return std::nullopt; }
};

std::optional<Expr> decide(bool provably_true, bool provably_false) {
  return provably_true || provably_false ? std::optional<Expr>(provably_true ? 1 : 0) : std::nullopt;
}

enum class Accepts { numbers, floats, integers, bools, anything };

void expect(const Inference& in, Accepts accepts) {
  if (accepts == Accepts::numbers) in.expect_numbers(0);
  if (accepts == Accepts::floats) in.expect_floats(0);
  if (accepts == Accepts::integers) in.expect_integers(0);
  if (accepts == Accepts::bools) in.expect_bools(0);
}

/// The number of results, if the operands are float32 and so few that setting up a general loop would take a good part
/// of the time. Otherwise 0.
int64_t short_float_run(const Call& call) {
  const int64_t count = call[0].dtype == DType::float32 ? element_count(call.out().shape) : 0;
  return count <= 1 << 14 ? count : 0;
}

class UnaryOperator : public Elementwise {
 public:
  UnaryOperator(Unary function, Accepts accepts) : function_(function), accepts_(accepts) {}

  Types infer(const Inference& in) const override {
    expect(in, accepts_);
    return {{kernels::gives_bool(function_) ? DType::boolean : in[0].dtype, in[0].shape}};
  }

  void evaluate(const Call& call) const override {
    const int64_t count = short_float_run(call);
    if (const kernels::UnaryRun run = count > 0 ? kernels::float_run(function_) : nullptr) {
      return run(call.out().as<float>(), call[0].as<float>(), count);
    }
    kernels::unary(function_, call.out(), call[0]);
  }

  Labels labels() const override {
    const bool rounds =
        function_ == Unary::round || function_ == Unary::floor || function_ == Unary::ceil || function_ == Unary::sign;
    return rounds ? Labels::makes : Labels::keeps;
  }

 private:
  std::optional<Expr> apply(const Lengths& arguments) const override {
    const Expr& x = arguments[0];
    switch (function_) {
      case Unary::negate: return x * -1;
      case Unary::abs: return max(x, x * -1);
      case Unary::invert: return (accepts_ == Accepts::bools ? 1 : -1) - x;
      default: return std::nullopt;
    }
  }

  Unary function_;
  Accepts accepts_;
};

class BinaryOperator : public Elementwise {
 public:
  BinaryOperator(Binary function, Accepts accepts) : function_(function), accepts_(accepts) {}

  Types infer(const Inference& in) const override {
    const DType dtype = in.common_dtype(0, 1);
    expect(in, accepts_);
    return {{kernels::gives_bool(function_) ? DType::boolean : dtype, in.broadcast(in[0].shape, in[1].shape)}};
  }

  void evaluate(const Call& call) const override {
    const int64_t count = short_float_run(call);
    if (const kernels::BinaryRun run = count > 0 ? kernels::float_run(function_) : nullptr) {
      const int64_t a = element_count(call[0].shape);
      const int64_t b = element_count(call[1].shape);
      if ((a == count || a == 1) && (b == count || b == 1)) {
        return run(call.out().data, call[0].as<float>(), a == count ? 1 : 0, call[1].as<float>(), b == count ? 1 : 0,
                   count);
      }
    }
    kernels::binary(function_, call.out(), call[0], call[1]);
  }

  bool computes_lengths(size_t /*input*/) const override {
    return function_ == Binary::add || function_ == Binary::subtract || function_ == Binary::multiply ||
           function_ == Binary::divide;
  }

  Labels labels() const override {
    return accepts_ != Accepts::bools && kernels::gives_bool(function_) ? Labels::makes : Labels::keeps;
  }

 private:
  std::optional<Expr> apply(const Lengths& arguments) const override {
    const Expr& a = arguments[0];
    const Expr& b = arguments[1];
    // ONNX's division truncates and an expression's rounds down. They agree if a >= 0 and b >= 1.
    const auto divides = [&] { return bounds(b).low >= 1 && provably_at_most(0, a); };
    switch (function_) {
      case Binary::add: return a + b;
      case Binary::subtract: return a - b;
      case Binary::multiply: return a * b;
      case Binary::divide: return divides() ? std::optional(floor_divide(a, b)) : std::nullopt;
      case Binary::modulo: return bounds(b).low >= 1 ? std::optional(a - b * floor_divide(a, b)) : std::nullopt;
      case Binary::remainder: return divides() ? std::optional(a - b * floor_divide(a, b)) : std::nullopt;
      case Binary::min: return min(a, b);
      case Binary::max: return max(a, b);
      case Binary::equal: return decide(a == b, provably_different(a, b));
      case Binary::not_equal: return decide(provably_different(a, b), a == b);
      case Binary::less: return decide(provably_less(a, b), provably_at_most(b, a));
      case Binary::less_equal: return decide(provably_at_most(a, b), provably_less(b, a));
      case Binary::greater: return decide(provably_less(b, a), provably_at_most(a, b));
      case Binary::greater_equal: return decide(provably_at_most(b, a), provably_less(a, b));
      default: return std::nullopt;
    }
  }

  Binary function_;
  Accepts accepts_;
};

class Where : public Elementwise {
 public:
  Types infer(const Inference& in) const override {
    in.expect_bools(0);
    return {{in.common_dtype(1, 2), in.broadcast(in[0].shape, in.broadcast(in[1].shape, in[2].shape))}};
  }

  void evaluate(const Call& call) const override { kernels::where(call.out(), call[0], call[1], call[2]); }
  bool moves(size_t input) const override { return input > 0; }
};

class Cast : public Elementwise {
 public:
  explicit Cast(const Attributes& attributes) : target_(attributes.get<DType>("to")) {}

  Types infer(const Inference& in) const override { return {{target_, in[0].shape}}; }
  void evaluate(const Call& call) const override { kernels::copy(call.out(), call[0]); }
  bool is_view(const Inference& in, const Type& /*out*/) const override { return in[0].dtype == target_; }

  bool repeats_input() const override { return true; }

  Labels labels() const override { return is_float(target_) ? Labels::keeps : Labels::makes; }

 private:
  std::optional<Expr> apply(const Lengths& arguments) const override {
    const Expr& x = arguments[0];
    if (target_ == DType::boolean) return decide(provably_different(x, 0), x == 0);
    return x;
  }

  DType target_;
};

/// Reads the same bits as another type.
class BitCast : public Elementwise {
 public:
  explicit BitCast(const Attributes& attributes) : target_(attributes.get<DType>("to")) {}

  Types infer(const Inference& in) const override {
    if (itemsize(in[0].dtype) != itemsize(target_)) {
      fail(ErrorKind::type, "{} and {} differ in size", serrate::name(in[0].dtype), serrate::name(target_));
    }
    return {{target_, in[0].shape}};
  }

  void evaluate(const Call& call) const override {
    // A bool must come out as 0 or 1.
    const DType read_as = target_ == DType::boolean ? DType::uint8 : target_;
    kernels::copy(call.out(), contiguous(call[0].data, read_as, call[0].shape));
  }

 private:
  DType target_;
};

/// Its attributes are those of `kernels::Activation`.
class Activation : public Elementwise {
 public:
  using Kind = kernels::Activation::Kind;

  Activation(Kind kind, const Attributes& attributes)
      : activation_{kind, attributes.number("alpha", 0), attributes.number("beta", 0)} {}

  Types infer(const Inference& in) const override {
    in.expect_floats(0);
    return {in[0]};
  }

  void evaluate(const Call& call) const override { kernels::activate(activation_, call.out(), call[0]); }

 private:
  kernels::Activation activation_;
};

/// Inputs: the data, and slopes that broadcast to its shape.
class ParametricRelu : public Elementwise {
 public:
  Types infer(const Inference& in) const override {
    const DType dtype = in.common_dtype(0, 1);
    if (dtype != DType::float32 && dtype != DType::float64) {
      fail(ErrorKind::type, "expected float32 or float64, got {}", in[0].text());
    }
    in.expect_rank(1, 0, in[0].rank());
    const Lengths shape = in.broadcast(in[0].shape, in[1].shape);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      in.same(shape[axis], in[0].shape[axis], "the lengths of the slopes and of the data");
    }
    return {in[0]};
  }

  void evaluate(const Call& call) const override { kernels::prelu(call.out(), call[0], call[1]); }
};

template <Activation::Kind Function>
Registration activation(std::string_view name) {
  return {name, 1, 1, create<Activation, Function>};
}

template <Unary Function, Accepts Operand = kernels::needs_floats(Function) ? Accepts::floats : Accepts::numbers>
Registration unary(std::string_view name) {
  return {name, 1, 1, create<UnaryOperator, Function, Operand>};
}

template <Binary Function, Accepts Operands = Accepts::numbers>
Registration binary(std::string_view name) {
  return {name, 2, 2, create<BinaryOperator, Function, Operands>};
}

}  // namespace

Family elementwise_operators() {
  return {
      unary<Unary::negate>("neg"),
      unary<Unary::abs>("abs"),
      unary<Unary::sign>("sign"),
      unary<Unary::relu>("relu"),
      unary<Unary::floor>("floor"),
      unary<Unary::ceil>("ceil"),
      unary<Unary::round>("round"),
      unary<Unary::reciprocal, Accepts::floats>("reciprocal"),
      unary<Unary::sqrt>("sqrt"),
      unary<Unary::exp>("exp"),
      unary<Unary::expm1>("expm1"),
      unary<Unary::log>("log"),
      unary<Unary::log1p>("log1p"),
      unary<Unary::sin>("sin"),
      unary<Unary::cos>("cos"),
      unary<Unary::tan>("tan"),
      unary<Unary::asin>("asin"),
      unary<Unary::acos>("acos"),
      unary<Unary::atan>("atan"),
      unary<Unary::sinh>("sinh"),
      unary<Unary::cosh>("cosh"),
      unary<Unary::asinh>("asinh"),
      unary<Unary::acosh>("acosh"),
      unary<Unary::atanh>("atanh"),
      unary<Unary::tanh>("tanh"),
      unary<Unary::erf>("erf"),
      unary<Unary::sigmoid>("sigmoid"),
      unary<Unary::softplus>("softplus"),
      unary<Unary::gelu>("gelu"),
      unary<Unary::gelu_tanh>("gelu_tanh"),
      unary<Unary::invert, Accepts::bools>("not"),
      unary<Unary::invert, Accepts::integers>("bit_not"),
      unary<Unary::is_nan>("is_nan"),
      binary<Binary::add>("add"),
      binary<Binary::subtract>("sub"),
      binary<Binary::multiply>("mul"),
      binary<Binary::divide>("div"),
      binary<Binary::modulo>("mod"),
      binary<Binary::remainder>("fmod"),
      binary<Binary::power>("pow"),
      binary<Binary::min>("min"),
      binary<Binary::max>("max"),
      binary<Binary::min, Accepts::bools>("and"),
      binary<Binary::max, Accepts::bools>("or"),
      binary<Binary::not_equal, Accepts::bools>("xor"),
      binary<Binary::equal, Accepts::anything>("equal"),
      binary<Binary::less>("less"),
      binary<Binary::less_equal>("less_equal"),
      binary<Binary::greater>("greater"),
      binary<Binary::greater_equal>("greater_equal"),
      binary<Binary::bit_and, Accepts::integers>("bit_and"),
      binary<Binary::bit_or, Accepts::integers>("bit_or"),
      binary<Binary::bit_xor, Accepts::integers>("bit_xor"),
      binary<Binary::shift_left, Accepts::integers>("shift_left"),
      binary<Binary::shift_right, Accepts::integers>("shift_right"),
      activation<Activation::Kind::leaky_relu>("leaky_relu"),
      activation<Activation::Kind::selu>("selu"),
      activation<Activation::Kind::celu>("celu"),
      activation<Activation::Kind::hard_sigmoid>("hard_sigmoid"),
      activation<Activation::Kind::hard_swish>("hard_swish"),
      activation<Activation::Kind::swish>("swish"),
      activation<Activation::Kind::mish>("mish"),
      activation<Activation::Kind::softsign>("softsign"),
      activation<Activation::Kind::thresholded_relu>("thresholded_relu"),
      activation<Activation::Kind::shrink>("shrink"),
      {"prelu", 2, 2, create<ParametricRelu>},
      {"bit_cast", 1, 1, create<BitCast>},
      {"where", 3, 3, create<Where>},
      {"cast", 1, 1, create<Cast>},
  };
}

}  // namespace serrate::ops
