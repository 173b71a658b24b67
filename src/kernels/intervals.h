#pragma once

// Cutting a range of rows into tiles, and into parts for threads.

#include <cstdint>

namespace serrate::kernels {

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  constexpr int64_t size() const { return end - begin; }
};

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }
constexpr int64_t round_up(int64_t count, int64_t size) { return divide_up(count, size) * size; }

/// Part `index` of 0..count in so many even parts.
constexpr Interval share(int64_t count, int64_t index, int64_t parts) {
  return {count * index / parts, count * (index + 1) / parts};
}

/// How many of the rows that are `left` the next tile takes, where tiles come in multiples of `step` up to `height`.
/// Two middling ones keep the multipliers busier than a full one and a short one.
constexpr int64_t next_tile(int64_t left, int64_t height, int64_t step = 1) {
  if (left <= height) return left;
  return left < 2 * height ? round_up(divide_up(left, 2), step) : height;
}

}  // namespace serrate::kernels
