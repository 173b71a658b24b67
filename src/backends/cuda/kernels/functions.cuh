#pragma once

// The functions of the elementwise operators, each named as its operator with `f_` in front. They take and give the
// types that arithmetic happens in, and treat NaN, overflow and zero divisors as the CPU's kernels do.

#include "numbers.cuh"

namespace serrate::gpu {

/// Integer arithmetic wraps round, so it happens in an unsigned type that is not promoted.
template <class T>
using Wrapping = typename Choice<is_float<T>, T, typename Choice<(sizeof(T) > 4), uint64_t, uint32_t>::Type>::Type;

template <class T>
constexpr bool is_signed = !is_same<T, bool> && !is_same<T, uint8_t> && !is_same<T, uint16_t> &&
                           !is_same<T, uint32_t> && !is_same<T, uint64_t>;

template <class T>
__device__ __forceinline__ bool is_negative(T x) {
  if constexpr (is_signed<T>) {
    return x < T(0);
  } else {
    return false;
  }
}

#define SERRATE_FUNCTION \
  template <class T>     \
  __device__ __forceinline__ auto
#define SERRATE_LIBRARY_FUNCTION(name, function)                            \
  __device__ __forceinline__ float name(float x) { return function##f(x); } \
  __device__ __forceinline__ double name(double x) { return function(x); }

SERRATE_LIBRARY_FUNCTION(f_floor, floor)
SERRATE_LIBRARY_FUNCTION(f_ceil, ceil)
SERRATE_LIBRARY_FUNCTION(f_round, rint)
SERRATE_LIBRARY_FUNCTION(f_sqrt, sqrt)
SERRATE_LIBRARY_FUNCTION(f_exp, exp)
SERRATE_LIBRARY_FUNCTION(f_expm1, expm1)
SERRATE_LIBRARY_FUNCTION(f_log, log)
SERRATE_LIBRARY_FUNCTION(f_log1p, log1p)
SERRATE_LIBRARY_FUNCTION(f_sin, sin)
SERRATE_LIBRARY_FUNCTION(f_cos, cos)
SERRATE_LIBRARY_FUNCTION(f_tan, tan)
SERRATE_LIBRARY_FUNCTION(f_asin, asin)
SERRATE_LIBRARY_FUNCTION(f_acos, acos)
SERRATE_LIBRARY_FUNCTION(f_atan, atan)
SERRATE_LIBRARY_FUNCTION(f_sinh, sinh)
SERRATE_LIBRARY_FUNCTION(f_cosh, cosh)
SERRATE_LIBRARY_FUNCTION(f_tanh, tanh)
SERRATE_LIBRARY_FUNCTION(f_asinh, asinh)
SERRATE_LIBRARY_FUNCTION(f_acosh, acosh)
SERRATE_LIBRARY_FUNCTION(f_atanh, atanh)
SERRATE_LIBRARY_FUNCTION(f_erf, erf)
SERRATE_LIBRARY_FUNCTION(f_erfc, erfc)
SERRATE_LIBRARY_FUNCTION(f_abs, fabs)

// A product is rounded by itself. Otherwise the compiler would join it with the next sum, and a `floor` or a comparison
// after them could differ from the CPU's.
__device__ __forceinline__ float f_mul(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double f_mul(double a, double b) { return __dmul_rn(a, b); }
__device__ __forceinline__ float f_fmod(float a, float b) { return fmodf(a, b); }
__device__ __forceinline__ double f_fmod(double a, double b) { return fmod(a, b); }
__device__ __forceinline__ float f_pow(float a, float b) { return b == 2 ? f_mul(a, a) : powf(a, b); }
__device__ __forceinline__ double f_pow(double a, double b) { return b == 2 ? f_mul(a, a) : pow(a, b); }

SERRATE_FUNCTION f_add(T a, T b) { return static_cast<T>(Wrapping<T>(a) + Wrapping<T>(b)); }
SERRATE_FUNCTION f_sub(T a, T b) { return static_cast<T>(Wrapping<T>(a) - Wrapping<T>(b)); }
SERRATE_FUNCTION f_mul(T a, T b) { return static_cast<T>(Wrapping<T>(a) * Wrapping<T>(b)); }
SERRATE_FUNCTION f_neg(T x) { return is_float<T> ? static_cast<T>(-Wrapping<T>(x)) : f_sub(T(0), x); }
SERRATE_FUNCTION f_abs(T x) { return is_negative(x) ? f_neg(x) : x; }
SERRATE_FUNCTION f_sign(T x) { return x > T(0) ? T(1) : is_negative(x) ? f_neg(T(1)) : x; }
SERRATE_FUNCTION f_relu(T x) { return is_negative(x) ? T(0) : x; }
SERRATE_FUNCTION f_reciprocal(T x) { return T(1) / x; }
SERRATE_FUNCTION f_min(T a, T b) { return b < a || b != b ? b : a; }
SERRATE_FUNCTION f_max(T a, T b) { return b > a || b != b ? b : a; }

/// The lowest integer over -1 overflows, so -1 never reaches the division.
SERRATE_FUNCTION is_minus_one(T x) { return is_signed<T> && x == static_cast<T>(-1); }

SERRATE_FUNCTION f_div(T a, T b, int* fault) {
  if constexpr (!is_float<T>) {
    if (b == 0) *fault = 1;
    if (b == 0 || is_minus_one(b)) return f_neg(a);
  }
  return static_cast<T>(a / b);
}

SERRATE_FUNCTION f_fmod(T a, T b) { return b == 0 || is_minus_one(b) ? T(0) : static_cast<T>(a % b); }

SERRATE_FUNCTION f_mod(T a, T b) {
  const T rest = f_fmod(a, b);
  if (rest == 0) return is_negative(b) ? f_neg(T(0)) : T(0);
  return is_negative(rest) != is_negative(b) ? f_add(rest, b) : rest;
}

SERRATE_FUNCTION f_pow(T base, T exponent) {
  if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return T(0);
  T result = 1;
  for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1, base = f_mul(base, base)) {
    if ((bits & 1) != 0) result = f_mul(result, base);
  }
  return result;
}

SERRATE_FUNCTION f_not(T x) { return !x; }
SERRATE_FUNCTION f_and(T a, T b) { return a && b; }
SERRATE_FUNCTION f_or(T a, T b) { return a || b; }
SERRATE_FUNCTION f_xor(T a, T b) { return a != b; }
SERRATE_FUNCTION f_is_nan(T x) { return x != x; }
SERRATE_FUNCTION f_equal(T a, T b) { return a == b; }
SERRATE_FUNCTION f_less(T a, T b) { return a < b; }
SERRATE_FUNCTION f_less_equal(T a, T b) { return a <= b; }
SERRATE_FUNCTION f_greater(T a, T b) { return a > b; }
SERRATE_FUNCTION f_greater_equal(T a, T b) { return a >= b; }
SERRATE_FUNCTION f_where(bool condition, T a, T b) { return condition ? a : b; }
/// The conversion follows, as after every step.
SERRATE_FUNCTION f_cast(T x) { return x; }

SERRATE_FUNCTION f_whole_numbers(T x, int* fault) {
  const int64_t whole = x > T(-0x1p63) && x < T(0x1p63) ? static_cast<int64_t>(x) : 0;
  if (static_cast<T>(whole) != x) *fault = 1;
  return whole;
}

/// Rounds ties to even, and saturates. NaN gives the lowest.
SERRATE_FUNCTION f_quantize(float x, float scale, T zero) {
  constexpr float count = sizeof(T) == 1 ? 256 : 65536;
  constexpr float low = is_signed<T> ? -count / 2 : 0;
  const float whole = f_round(x / scale) + static_cast<float>(zero);
  return static_cast<T>(whole > low ? f_min(whole, low + count - 1) : low);
}
SERRATE_FUNCTION f_dequantize(T x, float scale, T zero) {
  using Wide = typename Choice<(sizeof(T) < 4), int32_t, int64_t>::Type;
  return f_mul(static_cast<float>(Wide(x) - Wide(zero)), scale);
}

SERRATE_FUNCTION f_bit_not(T x) { return static_cast<T>(~x); }
SERRATE_FUNCTION f_bit_and(T a, T b) { return static_cast<T>(a & b); }
SERRATE_FUNCTION f_bit_or(T a, T b) { return static_cast<T>(a | b); }
SERRATE_FUNCTION f_bit_xor(T a, T b) { return static_cast<T>(a ^ b); }
SERRATE_FUNCTION shifts_all_out(T distance) { return static_cast<uint64_t>(distance) >= 8 * sizeof(T); }
SERRATE_FUNCTION f_shift_left(T a, T b) { return static_cast<T>(shifts_all_out(b) ? 0 : Wrapping<T>(a) << b); }
SERRATE_FUNCTION f_shift_right(T a, T b) {
  return !shifts_all_out(b) ? static_cast<T>(a >> b) : is_negative(a) ? f_neg(T(1)) : T(0);
}

SERRATE_FUNCTION f_sigmoid(T x) { return T(1) / (T(1) + f_exp(-x)); }
SERRATE_FUNCTION f_softplus(T x) { return f_relu(x) + f_log1p(f_exp(-f_abs(x))); }
SERRATE_FUNCTION f_gelu(T x) { return x / T(2) * f_erfc(x * T(-0.70710678118654752)); }
SERRATE_FUNCTION f_gelu_tanh(T x) { return x * f_sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)); }
SERRATE_FUNCTION f_prelu(T x, T slope) { return x < 0 ? x * slope : x; }

// The activations, with their alpha and beta.
SERRATE_FUNCTION f_leaky_relu(T x, T alpha, T /*beta*/) { return f_prelu(x, alpha); }
SERRATE_FUNCTION f_selu(T x, T alpha, T beta) { return beta * (x < 0 ? alpha * f_expm1(x) : x); }
SERRATE_FUNCTION f_celu(T x, T alpha, T /*beta*/) { return x < 0 ? alpha * f_expm1(x / alpha) : x; }
SERRATE_FUNCTION f_hard_sigmoid(T x, T alpha, T beta) { return f_min(f_relu(alpha * x + beta), T(1)); }
SERRATE_FUNCTION f_hard_swish(T x, T alpha, T beta) { return x * f_hard_sigmoid(x, alpha, beta); }
SERRATE_FUNCTION f_swish(T x, T alpha, T /*beta*/) { return x * f_sigmoid(alpha * x); }
SERRATE_FUNCTION f_mish(T x, T /*alpha*/, T /*beta*/) { return x * f_tanh(f_softplus(x)); }
SERRATE_FUNCTION f_softsign(T x, T /*alpha*/, T /*beta*/) { return x / (T(1) + f_abs(x)); }
SERRATE_FUNCTION f_thresholded_relu(T x, T alpha, T /*beta*/) { return x > alpha ? x : T(0); }
SERRATE_FUNCTION f_shrink(T x, T alpha, T beta) { return x < -alpha ? x + beta : x > alpha ? x - beta : T(0); }

#undef SERRATE_FUNCTION
#undef SERRATE_LIBRARY_FUNCTION

}  // namespace serrate::gpu
