#include "runtime/plans/draws.h"

#include <pthread.h>

#include <random>

#include "base/fail.h"

namespace serrate::runtime {
namespace {

/// Counts from a random start. It is 0 until one is needed, and again in a forked child, which must not repeat its
/// parent.
std::atomic<uint64_t> fresh_keys = 0;
[[maybe_unused]] const int forgets_keys_in_child = pthread_atfork(nullptr, nullptr, [] { fresh_keys = 0; });

uint64_t fresh_key() {
  if (uint64_t unset = 0; fresh_keys == unset) {
    std::random_device device;
    fresh_keys.compare_exchange_strong(unset, std::uniform_int_distribution<uint64_t>(1)(device));
  }
  return ops::derived_key(0, fresh_keys++);
}

}  // namespace

Draws DrawCounter::take(int64_t count, std::span<const uint64_t> numbers) {
  if (!numbers.empty() && std::ssize(numbers) != count) {
    fail(ErrorKind::model, "draws: expected one number for each of the {} samples, got {}", count, numbers.size());
  }
  const uint64_t repeatable = ops::derived_key(seed_.has_value() ? 1 : 2, seed_.value_or(0));
  return {{seed_ ? repeatable : fresh_key(), repeatable}, numbers.empty() ? advance(count) : 0, numbers};
}

}  // namespace serrate::runtime
