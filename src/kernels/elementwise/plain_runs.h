#pragma once

// The elementwise functions as plain loops, for every type but the half floats.

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "kernels/elementwise/elementwise.h"

namespace serrate::kernels {

/// Operand 0 is the result. Steps count elements.
using Run = void (*)(std::byte* const* data, const int64_t* steps, int64_t count);

/// Null where the function does not take the type.
Run plain_run(Unary function, DType dtype);
Run plain_run(Binary function, DType dtype);
/// The one function that half floats cannot leave to float32.
Run next_after_run(DType half);

/// How an element lies in memory. Any byte but 0 is true.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

/// The type in which integer arithmetic wraps instead of being undefined.
template <class T>
using Wrapping = std::conditional_t<std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>, T>;

template <class T>
T negated(T x) {
  return static_cast<T>(-static_cast<Wrapping<T>>(x));
}

template <class T>
bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

}  // namespace serrate::kernels
