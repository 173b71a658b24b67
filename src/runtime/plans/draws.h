#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "ops/draw.h"

namespace serrate::runtime {

/// The draws of one call, one for each sample. They are fixed when it starts, so a retry gets the same ones.
class Draws {
 public:
  Draws() = default;
  /// The samples have these `numbers`, which must outlive it, or else count from `first`.
  Draws(ops::Draw base, uint64_t first, std::span<const uint64_t> numbers = {})
      : base_(base), first_(first), numbers_(numbers) {}

  ops::Draw operator[](int64_t sample) const { return base_.derived(number_of(sample)); }
  /// For a call on that sample alone.
  Draws only(int64_t sample) const { return {base_, number_of(sample)}; }
  /// For a call on one part of the first sample, such as a tile.
  Draws part(uint64_t number) const { return {(*this)[0], number}; }

 private:
  uint64_t number_of(int64_t sample) const { return numbers_.empty() ? first_ + sample : numbers_[sample]; }

  ops::Draw base_;
  uint64_t first_ = 0;
  std::span<const uint64_t> numbers_;
};

/// Numbers the runs and samples of a model in the order in which they start. Safe to share between threads.
class DrawCounter {
 public:
  explicit DrawCounter(std::optional<uint64_t> seed) : seed_(seed) {}

  /// Sets aside `count` numbers, and returns the first.
  uint64_t advance(uint64_t count) { return next_.fetch_add(count, std::memory_order_relaxed); }
  /// The draws of a call with `count` samples. If it brings its own `numbers`, the counter stays.
  Draws take(int64_t count, std::span<const uint64_t> numbers);

 private:
  std::optional<uint64_t> seed_;
  std::atomic<uint64_t> next_ = 0;
};

}  // namespace serrate::runtime
