// The elementwise functions of the tensor, each with NumPy's choice of the type to compute in.

#include <algorithm>
#include <array>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "maths/operands.h"
#include "tensor/promotion.h"

namespace serrate {
namespace {

using kernels::Binary;
using kernels::Elementwise;
using kernels::Unary;
using maths::common_type;
using maths::own_type;

/// The narrowest float that holds the type.
DType as_float(DType dtype) { return is_float(dtype) ? dtype : tensor::promote(dtype, DType::float16); }
DType as_number(DType dtype) { return dtype == DType::boolean ? DType::int8 : dtype; }

Tensor apply(Unary function, const Tensor& x, DType dtype) {
  const Operand operand = x;
  return maths::apply(Elementwise(function, dtype), gives_bool(function) ? DType::boolean : dtype, std::array{&operand},
                      dtype);
}

Tensor apply(Binary function, const Operand& a, const Operand& b, DType dtype) {
  return maths::apply(Elementwise(function, dtype), gives_bool(function) ? DType::boolean : dtype, std::array{&a, &b},
                      dtype);
}

Tensor apply(Binary function, const Operand& a, const Operand& b) { return apply(function, a, b, common_type(a, b)); }

Tensor apply_to_numbers(Binary function, const Operand& a, const Operand& b) {
  return apply(function, a, b, as_number(common_type(a, b)));
}

Tensor apply_to_floats(Binary function, const Operand& a, const Operand& b) {
  // An int8 and a uint8 meet in int16, yet float16 holds both.
  const bool both_tensors = a.get<Tensor>() != nullptr && b.get<Tensor>() != nullptr;
  if (!both_tensors || is_float(own_type(a)) || is_float(own_type(b)))
    return apply(function, a, b, as_float(common_type(a, b)));
  return apply(function, a, b, tensor::promote(as_float(own_type(a)), as_float(own_type(b))));
}

Tensor round_with(Unary function, const Tensor& x) {
  return is_float(x.dtype()) ? apply(function, x, x.dtype()) : x.copy();
}

/// Integers compare exactly, even where no type holds both.
Tensor compare(Binary function, const Operand& a, const Operand& b) {
  const DType common = common_type(a, b);
  if (is_float(own_type(a)) || is_float(own_type(b))) return apply(function, a, b, common);
  if (!is_float(common) && maths::holds(common, a) && maths::holds(common, b)) return apply(function, a, b, common);
  // Integers that differ as doubles compare right as doubles. Those that do not have one sign, so their bits compare
  // right.
  const Tensor is_close = apply(Binary::equal, a, b, DType::float64);
  const auto bits = [](const Operand& x) { return maths::as_tensor(x, own_type(x)).astype(DType::uint64); };
  return where(is_close, apply(function, bits(a), bits(b), DType::uint64), apply(function, a, b, DType::float64));
}

/// Whether a bound lies so far outside the type's range that it limits nothing, such as a minimum of -1 for uint8.
bool is_loose(const Operand& bound, DType dtype, bool is_lower) {
  if (!is_integer(dtype) || is_float(own_type(bound)) || maths::holds(dtype, bound)) return false;
  const auto* number = bound.get<int64_t>();
  return (number != nullptr && *number < 0) == is_lower;
}

}  // namespace

Tensor acos(const Tensor& x) { return apply(Unary::acos, x, as_float(x.dtype())); }
Tensor acosh(const Tensor& x) { return apply(Unary::acosh, x, as_float(x.dtype())); }
Tensor asin(const Tensor& x) { return apply(Unary::asin, x, as_float(x.dtype())); }
Tensor asinh(const Tensor& x) { return apply(Unary::asinh, x, as_float(x.dtype())); }
Tensor atan(const Tensor& x) { return apply(Unary::atan, x, as_float(x.dtype())); }
Tensor atanh(const Tensor& x) { return apply(Unary::atanh, x, as_float(x.dtype())); }
Tensor cos(const Tensor& x) { return apply(Unary::cos, x, as_float(x.dtype())); }
Tensor cosh(const Tensor& x) { return apply(Unary::cosh, x, as_float(x.dtype())); }
Tensor exp(const Tensor& x) { return apply(Unary::exp, x, as_float(x.dtype())); }
Tensor expm1(const Tensor& x) { return apply(Unary::expm1, x, as_float(x.dtype())); }
Tensor isfinite(const Tensor& x) { return apply(Unary::is_finite, x, as_float(x.dtype())); }
Tensor isinf(const Tensor& x) { return apply(Unary::is_infinite, x, as_float(x.dtype())); }
Tensor isnan(const Tensor& x) { return apply(Unary::is_nan, x, as_float(x.dtype())); }
Tensor log(const Tensor& x) { return apply(Unary::log, x, as_float(x.dtype())); }
Tensor log10(const Tensor& x) { return apply(Unary::log10, x, as_float(x.dtype())); }
Tensor log1p(const Tensor& x) { return apply(Unary::log1p, x, as_float(x.dtype())); }
Tensor log2(const Tensor& x) { return apply(Unary::log2, x, as_float(x.dtype())); }
Tensor signbit(const Tensor& x) { return apply(Unary::sign_bit, x, as_float(x.dtype())); }
Tensor sin(const Tensor& x) { return apply(Unary::sin, x, as_float(x.dtype())); }
Tensor sinh(const Tensor& x) { return apply(Unary::sinh, x, as_float(x.dtype())); }
Tensor sqrt(const Tensor& x) { return apply(Unary::sqrt, x, as_float(x.dtype())); }
Tensor tan(const Tensor& x) { return apply(Unary::tan, x, as_float(x.dtype())); }
Tensor tanh(const Tensor& x) { return apply(Unary::tanh, x, as_float(x.dtype())); }

Tensor ceil(const Tensor& x) { return round_with(Unary::ceil, x); }
Tensor floor(const Tensor& x) { return round_with(Unary::floor, x); }
Tensor trunc(const Tensor& x) { return round_with(Unary::trunc, x); }
Tensor round(const Tensor& x) {
  return x.dtype() == DType::boolean ? x.astype(DType::float16) : round_with(Unary::round, x);
}

Tensor abs(const Tensor& x) { return x.dtype() == DType::boolean ? x.copy() : apply(Unary::abs, x, x.dtype()); }
Tensor bitwise_invert(const Tensor& x) { return apply(Unary::invert, x, x.dtype()); }
Tensor logical_not(const Tensor& x) { return apply(Unary::invert, x, DType::boolean); }
Tensor negative(const Tensor& x) { return apply(Unary::negate, x, x.dtype()); }
Tensor reciprocal(const Tensor& x) { return apply(Unary::reciprocal, x, as_number(x.dtype())); }
Tensor sign(const Tensor& x) { return apply(Unary::sign, x, x.dtype()); }
Tensor square(const Tensor& x) { return apply(Unary::square, x, as_number(x.dtype())); }

Tensor positive(const Tensor& x) {
  if (x.dtype() == DType::boolean) fail(ErrorKind::type, "this function is not defined for bool");
  return x.copy();
}

// There are no complex types.
Tensor conj(const Tensor& x) { return x.astype(as_number(x.dtype())); }
Tensor real(const Tensor& x) { return x; }
Tensor imag(const Tensor& x) { return zeros_like(x); }

Tensor add(const Operand& a, const Operand& b) {
  const DType dtype = common_type(a, b);
  return apply(dtype == DType::boolean ? Binary::bit_or : Binary::add, a, b, dtype);
}

Tensor multiply(const Operand& a, const Operand& b) {
  const DType dtype = common_type(a, b);
  return apply(dtype == DType::boolean ? Binary::bit_and : Binary::multiply, a, b, dtype);
}

Tensor divide(const Operand& a, const Operand& b) {
  const DType dtype = common_type(a, b);
  return apply(Binary::divide, a, b, is_float(dtype) ? dtype : DType::float64);
}

Tensor pow(const Operand& a, const Operand& b) {
  const DType dtype = as_number(common_type(a, b));
  if (is_integer(dtype) && maths::holds(dtype, a) && is_signed_integer(own_type(b)) &&
      maths::as_tensor(b, dtype).min().item<double>() < 0) {
    fail(ErrorKind::value, "cannot raise integers to a negative integer power");
  }
  const Tensor* base = a.get<Tensor>();
  if (base != nullptr && base->dtype() == dtype && is_float(dtype) && b.get<Tensor>() == nullptr) {
    const auto exponent = maths::as_tensor(b, DType::float64).item<double>();
    if (exponent == 2) return multiply(a, a);
    if (exponent == 0.5 && !is_half(dtype)) return sqrt(*base);
  }
  return apply(Binary::power, a, b, dtype);
}

Tensor subtract(const Operand& a, const Operand& b) { return apply(Binary::subtract, a, b); }
Tensor maximum(const Operand& a, const Operand& b) { return apply(Binary::max, a, b); }
Tensor minimum(const Operand& a, const Operand& b) { return apply(Binary::min, a, b); }
Tensor bitwise_and(const Operand& a, const Operand& b) { return apply(Binary::bit_and, a, b); }
Tensor bitwise_or(const Operand& a, const Operand& b) { return apply(Binary::bit_or, a, b); }
Tensor bitwise_xor(const Operand& a, const Operand& b) { return apply(Binary::bit_xor, a, b); }

Tensor floor_divide(const Operand& a, const Operand& b) { return apply_to_numbers(Binary::floor_divide, a, b); }
Tensor remainder(const Operand& a, const Operand& b) { return apply_to_numbers(Binary::modulo, a, b); }
Tensor bitwise_left_shift(const Operand& a, const Operand& b) { return apply_to_numbers(Binary::shift_left, a, b); }
Tensor bitwise_right_shift(const Operand& a, const Operand& b) { return apply_to_numbers(Binary::shift_right, a, b); }

Tensor atan2(const Operand& a, const Operand& b) { return apply_to_floats(Binary::atan2, a, b); }
Tensor copysign(const Operand& a, const Operand& b) { return apply_to_floats(Binary::copy_sign, a, b); }
Tensor hypot(const Operand& a, const Operand& b) { return apply_to_floats(Binary::hypot, a, b); }
Tensor logaddexp(const Operand& a, const Operand& b) { return apply_to_floats(Binary::log_add_exp, a, b); }
Tensor nextafter(const Operand& a, const Operand& b) { return apply_to_floats(Binary::next_after, a, b); }

Tensor logical_and(const Operand& a, const Operand& b) { return apply(Binary::bit_and, a, b, DType::boolean); }
Tensor logical_or(const Operand& a, const Operand& b) { return apply(Binary::bit_or, a, b, DType::boolean); }
Tensor logical_xor(const Operand& a, const Operand& b) { return apply(Binary::bit_xor, a, b, DType::boolean); }

Tensor equal(const Operand& a, const Operand& b) { return compare(Binary::equal, a, b); }
Tensor not_equal(const Operand& a, const Operand& b) { return compare(Binary::not_equal, a, b); }
Tensor less(const Operand& a, const Operand& b) { return compare(Binary::less, a, b); }
Tensor less_equal(const Operand& a, const Operand& b) { return compare(Binary::less_equal, a, b); }
Tensor greater(const Operand& a, const Operand& b) { return compare(Binary::greater, a, b); }
Tensor greater_equal(const Operand& a, const Operand& b) { return compare(Binary::greater_equal, a, b); }

Tensor where(const Tensor& condition, const Operand& a, const Operand& b) {
  const DType dtype = common_type(a, b);
  const Operand first = condition;
  return maths::apply(Elementwise::where(dtype), dtype, std::array{&first, &a, &b}, dtype);
}

Tensor clip(const Tensor& x, const std::optional<Operand>& low, const std::optional<Operand>& high) {
  const bool has_low = low && !is_loose(*low, x.dtype(), true);
  const bool has_high = high && !is_loose(*high, x.dtype(), false);
  if (!has_low) return has_high ? minimum(x, *high) : x.copy();
  return has_high ? minimum(maximum(x, *low), *high) : maximum(x, *low);
}

}  // namespace serrate
