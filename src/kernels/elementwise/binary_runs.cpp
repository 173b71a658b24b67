#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/elementwise/plain_runs.h"

namespace serrate::kernels {
namespace {

template <class T, class Function>
void binary_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<std::invoke_result_t<Function, T, T>*>(data[0]);
  const auto* a = reinterpret_cast<const Stored<T>*>(data[1]);
  const auto* b = reinterpret_cast<const Stored<T>*>(data[2]);
  const int64_t out_step = steps[0];
  const int64_t a_step = steps[1];
  const int64_t b_step = steps[2];
  // The compiler vectorises steps of 1 on its own. One value on the right is the other usual case.
  if constexpr (sizeof(T) >= 4) {
    if (out_step == 1 && a_step == 1 && b_step == 0) {
      const T right = *b;
      for (int64_t k = 0; k < count; ++k) out[k] = Function{}(a[k], right);
      return;
    }
  }
  for (int64_t k = 0; k < count; ++k) {
    out[k * out_step] = Function{}(static_cast<T>(a[k * a_step]), static_cast<T>(b[k * b_step]));
  }
}

/// The lowest integer over -1 traps, so -1 never reaches the hardware's division.
template <class T>
bool is_minus_one(T divisor) {
  return std::is_signed_v<T> && divisor == static_cast<T>(-1);
}

template <class T>
T quotient(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    if (b == 0) fail(ErrorKind::value, "integer division by zero");
    if (is_minus_one(b)) return negated(a);
  }
  return static_cast<T>(a / b);
}

template <class T>
T truncated_remainder(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 || is_minus_one(b) ? T{0} : static_cast<T>(a % b);
  } else {
    return std::fmod(a, b);
  }
}

template <class T>
T floored_remainder(T a, T b) {
  const T rest = truncated_remainder(a, b);
  if (rest == 0) return is_negative(b) ? negated(T{0}) : T{0};
  return is_negative(rest) != is_negative(b) ? static_cast<T>(rest + b) : rest;
}

template <class T>
T floored_quotient(T a, T b) {
  const T rest = truncated_remainder(a, b);
  const T correction = rest != 0 && is_negative(rest) != is_negative(b) ? 1 : 0;
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? T{0} : static_cast<T>(quotient(a, b) - correction);
  } else {
    // Taking off the exact remainder first keeps a quotient just under a whole number from rounding up to it.
    const T whole = std::rint((a - rest) / b - correction);
    return b == 0 ? a / b : whole == 0 ? std::copysign(T{0}, a / b) : whole;
  }
}

template <class T>
T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    // A negative power is a fraction, which truncates.
    if (is_negative(exponent) && base != 1 && !is_minus_one(base)) return 0;
    Wrapping<T> result = 1;
    auto square = static_cast<Wrapping<T>>(base);
    for (auto bits = static_cast<Wrapping<T>>(exponent); bits != 0; bits >>= 1, square *= square) {
      if ((bits & 1) != 0) result *= square;
    }
    return static_cast<T>(result);
  } else {
    return exponent == 2 ? base * base : std::pow(base, exponent);
  }
}

template <class T>
bool shifts_all_out(T distance) {
  return static_cast<uint64_t>(distance) >= 8 * sizeof(T);
}

template <class T>
T log_add_exp(T a, T b) {
  // Equal infinities have no difference.
  return a == b ? a + std::numbers::ln2_v<T> : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

template <class Half>
struct NextHalf {
  Half operator()(Half from, Half toward) const {
    const auto a = static_cast<float>(from);
    const auto b = static_cast<float>(toward);
    if (!(a < b || a > b)) return std::isnan(a) ? from : toward;
    from.bits = a == 0 ? (b < 0 ? 0x8001 : 1) : from.bits + ((a < b) == (a > 0) ? 1 : -1);
    return from;
  }
};

template <class T>
Run for_floats(Binary function) {
  const auto run = []<class Function>(Function) -> Run { return binary_run<T, Function>; };
  switch (function) {
    case Binary::atan2: return run([](T a, T b) { return std::atan2(a, b); });
    case Binary::hypot: return run([](T a, T b) { return std::hypot(a, b); });
    case Binary::copy_sign: return run([](T a, T b) { return std::copysign(a, b); });
    case Binary::log_add_exp: return run([](T a, T b) { return log_add_exp(a, b); });
    case Binary::next_after: return run([](T a, T b) { return std::nextafter(a, b); });
    default: return nullptr;
  }
}

template <class T>
Run for_numbers(Binary function) {
  const auto run = []<class Function>(Function) -> Run { return binary_run<T, Function>; };
  switch (function) {
    case Binary::divide: return run([](T a, T b) { return quotient(a, b); });
    case Binary::floor_divide: return run([](T a, T b) { return floored_quotient(a, b); });
    case Binary::modulo: return run([](T a, T b) { return floored_remainder(a, b); });
    case Binary::remainder: return run([](T a, T b) { return truncated_remainder(a, b); });
    case Binary::power: return run([](T a, T b) { return power(a, b); });
    default: break;
  }
  if constexpr (std::is_integral_v<T>) {
    const auto right = [](T a, T b) { return static_cast<T>(shifts_all_out(b) ? (is_negative(a) ? -1 : 0) : a >> b); };
    return function == Binary::shift_right ? run(right) : nullptr;
  } else {
    return for_floats<T>(function);
  }
}

/// The functions whose bits are the same for signed and unsigned integers, so that one loop serves both.
template <class T>
Run for_any_sign(Binary function) {
  using Wide = Wrapping<T>;
  const auto run = []<class Function>(Function) -> Run { return binary_run<T, Function>; };
  if constexpr (std::is_integral_v<T>) {
    switch (function) {
      case Binary::bit_and: return run(std::bit_and<T>());
      case Binary::bit_or: return run(std::bit_or<T>());
      case Binary::bit_xor: return run(std::bit_xor<T>());
      default: break;
    }
  }
  if constexpr (!std::is_same_v<T, bool>) {
    switch (function) {
      case Binary::add: return run([](T a, T b) { return static_cast<T>(Wide(a) + Wide(b)); });
      case Binary::subtract: return run([](T a, T b) { return static_cast<T>(Wide(a) - Wide(b)); });
      case Binary::multiply: return run([](T a, T b) { return static_cast<T>(Wide(a) * Wide(b)); });
      default: break;
    }
    if constexpr (std::is_integral_v<T>) {
      const auto left = [](T a, T b) { return static_cast<T>(shifts_all_out(b) ? 0 : Wide(a) << b); };
      if (function == Binary::shift_left) return run(left);
    }
  }
  if (function == Binary::equal) return run(std::equal_to<T>());
  return function == Binary::not_equal ? run(std::not_equal_to<T>()) : nullptr;
}

template <class T>
Run for_order(Binary function) {
  const auto run = []<class Function>(Function) -> Run { return binary_run<T, Function>; };
  switch (function) {
    case Binary::min: return run([](T a, T b) { return b < a || std::not_equal_to<T>()(b, b) ? b : a; });
    case Binary::max: return run([](T a, T b) { return b > a || std::not_equal_to<T>()(b, b) ? b : a; });
    case Binary::less: return run(std::less<T>());
    case Binary::less_equal: return run(std::less_equal<T>());
    case Binary::greater: return run(std::greater<T>());
    case Binary::greater_equal: return run(std::greater_equal<T>());
    default: return nullptr;
  }
}

}  // namespace

Run plain_run(Binary function, DType dtype) {
  if (is_integer(dtype)) {
    if (const Run found = dispatch_size(dtype, [&]<class T>() { return for_any_sign<T>(function); })) return found;
  }
  return dispatch(dtype, [&]<class Element>() -> Run {
    using T = Computed<Element>;
    if constexpr (std::is_floating_point_v<T> || std::is_same_v<T, bool>) {
      if (const Run found = for_any_sign<T>(function)) return found;
    }
    if constexpr (!std::is_same_v<T, bool>) {
      if (const Run found = for_numbers<T>(function)) return found;
    }
    return for_order<T>(function);
  });
}

Run next_after_run(DType half) {
  return half == DType::float16 ? binary_run<Float16, NextHalf<Float16>> : binary_run<BFloat16, NextHalf<BFloat16>>;
}

}  // namespace serrate::kernels
