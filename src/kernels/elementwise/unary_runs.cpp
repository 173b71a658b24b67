#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/types.h"
#include "kernels/elementwise/plain_runs.h"

namespace serrate::kernels {
namespace {

template <class T, class Function>
void unary_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<std::invoke_result_t<Function, T>*>(data[0]);
  const auto* x = reinterpret_cast<const Stored<T>*>(data[1]);
  const int64_t out_step = steps[0];
  const int64_t x_step = steps[1];
  for (int64_t k = 0; k < count; ++k) out[k * out_step] = Function{}(static_cast<T>(x[k * x_step]));
}

template <class T>
T gelu_tanh(T x) {
  const T inner = std::numbers::sqrt2_v<T> * std::numbers::inv_sqrtpi_v<T> * (x + T(0.044715) * x * x * x);
  return x / (1 + std::exp(-2 * inner));
}

template <class T>
Run for_floats(Unary function) {
  const auto run = []<class Function>(Function) -> Run { return unary_run<T, Function>; };
  switch (function) {
    case Unary::abs: return run([](T x) { return std::abs(x); });
    case Unary::reciprocal: return run([](T x) { return 1 / x; });
    case Unary::floor: return run([](T x) { return std::floor(x); });
    case Unary::ceil: return run([](T x) { return std::ceil(x); });
    case Unary::trunc: return run([](T x) { return std::trunc(x); });
    case Unary::round: return run([](T x) { return std::rint(x); });
    case Unary::sqrt: return run([](T x) { return std::sqrt(x); });
    case Unary::exp: return run([](T x) { return std::exp(x); });
    case Unary::expm1: return run([](T x) { return std::expm1(x); });
    case Unary::log: return run([](T x) { return std::log(x); });
    case Unary::log1p: return run([](T x) { return std::log1p(x); });
    case Unary::log2: return run([](T x) { return std::log2(x); });
    case Unary::log10: return run([](T x) { return std::log10(x); });
    case Unary::sin: return run([](T x) { return std::sin(x); });
    case Unary::cos: return run([](T x) { return std::cos(x); });
    case Unary::tan: return run([](T x) { return std::tan(x); });
    case Unary::asin: return run([](T x) { return std::asin(x); });
    case Unary::acos: return run([](T x) { return std::acos(x); });
    case Unary::atan: return run([](T x) { return std::atan(x); });
    case Unary::sinh: return run([](T x) { return std::sinh(x); });
    case Unary::cosh: return run([](T x) { return std::cosh(x); });
    case Unary::tanh: return run([](T x) { return std::tanh(x); });
    case Unary::asinh: return run([](T x) { return std::asinh(x); });
    case Unary::acosh: return run([](T x) { return std::acosh(x); });
    case Unary::atanh: return run([](T x) { return std::atanh(x); });
    case Unary::erf: return run([](T x) { return std::erf(x); });
    case Unary::sigmoid: return run([](T x) { return 1 / (1 + std::exp(-x)); });
    case Unary::softplus: return run([](T x) { return std::max(x, T{0}) + std::log1p(std::exp(-std::abs(x))); });
    case Unary::gelu: return run([](T x) { return x / 2 * std::erfc(-x / std::numbers::sqrt2_v<T>); });
    case Unary::gelu_tanh: return run([](T x) { return gelu_tanh(x); });
    case Unary::is_nan: return run([](T x) { return std::isnan(x); });
    case Unary::is_infinite: return run([](T x) { return std::isinf(x); });
    case Unary::is_finite: return run([](T x) { return std::isfinite(x); });
    case Unary::sign_bit: return run([](T x) { return std::signbit(x); });
    default: return nullptr;
  }
}

template <class T>
Run for_integers(Unary function) {
  const auto run = []<class Function>(Function) -> Run { return unary_run<T, Function>; };
  switch (function) {
    case Unary::invert: return run([](T x) { return static_cast<T>(~x); });
    case Unary::abs: return run([](T x) { return is_negative(x) ? negated(x) : x; });
    case Unary::reciprocal: return run([](T x) { return x == 1 || (is_negative(x) && x == T(-1)) ? x : T{0}; });
    default: return nullptr;
  }
}

template <class T>
Run for_numbers(Unary function) {
  const auto run = []<class Function>(Function) -> Run { return unary_run<T, Function>; };
  switch (function) {
    case Unary::negate: return run([](T x) { return negated(x); });
    case Unary::sign: return run([](T x) { return x > 0 ? T{1} : is_negative(x) ? static_cast<T>(-1) : x; });
    case Unary::relu: return run([](T x) { return is_negative(x) ? T{0} : x; });
    case Unary::square: return run([](T x) { return static_cast<T>(Wrapping<T>(x) * Wrapping<T>(x)); });
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    return for_integers<T>(function);
  } else {
    return for_floats<T>(function);
  }
}

}  // namespace

Run plain_run(Unary function, DType dtype) {
  return dispatch(dtype, [&]<class T>() -> Run {
    if constexpr (std::is_same_v<T, bool>) {
      const auto opposite = [](bool x) { return !x; };
      return function == Unary::invert ? unary_run<bool, decltype(opposite)> : nullptr;
    } else {
      return for_numbers<Computed<T>>(function);
    }
  });
}

}  // namespace serrate::kernels
