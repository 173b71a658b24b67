#pragma once

// One order for the elements of all types.

#include <bit>
#include <cmath>
#include <cstdint>

#include "base/types.h"

namespace serrate::kernels {

template <class T>
Computed<T> value_of(const T& element) {
  // Borrowed memory may spell true with any byte but zero.
  if constexpr (std::is_same_v<T, bool>) return reinterpret_cast<const uint8_t&>(element) != 0;
  return static_cast<Computed<T>>(element);
}

/// A number with the same order as the element, so that one sort serves all types. NaN is the largest. It fits
/// 32 bits if the element does.
template <class Value>
uint64_t compact_rank_of(Value value) {
  using Rank = std::conditional_t<sizeof(Value) == sizeof(uint64_t), uint64_t, uint32_t>;
  constexpr Rank sign = Rank{1} << (8 * sizeof(Rank) - 1);
  if constexpr (std::is_floating_point_v<Value>) {
    // Adding zero makes the two zeros one.
    const auto bits = std::bit_cast<Rank>(value + Value{0});
    return std::isnan(value) ? ~Rank{0} : bits ^ ((bits & sign) != 0 ? ~Rank{0} : sign);
  } else {
    return static_cast<Rank>(value) ^ (std::is_signed_v<Value> ? sign : 0);
  }
}

/// The same in 64 bits, so that it is equal for equal numbers of one kind whatever their size.
template <class Value>
uint64_t rank_of(Value value) {
  using Whole = std::conditional_t<std::is_signed_v<Value>, int64_t, uint64_t>;
  return compact_rank_of(static_cast<std::conditional_t<std::is_floating_point_v<Value>, double, Whole>>(value));
}

}  // namespace serrate::kernels
