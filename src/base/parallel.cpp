#include "base/parallel.h"

#include <omp.h>
#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <limits>
#include <mutex>

#include "base/fail.h"

namespace serrate {
namespace {

constexpr int most_threads = 1024;

/// Threads far beyond the cores only wait for each other, and thousands of them bring the whole machine to a halt.
int within_reason(int count) {
  static const int most_started = std::max(16, 2 * omp_get_num_procs());
  return std::clamp(count, 1, most_started);
}

std::atomic<int> chosen_threads = 0;
thread_local int scoped_threads = 0;

// A child inherits libgomp's record of the forking thread's team but not the team, and would wait for it for ever.
// Releasing the team first lets parent and child each start a new one.
[[maybe_unused]] const int fork_handler =
    pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr);

/// Keeps the exception of the earliest item that threw, since none may leave an OpenMP region.
class EarliestFailure {
 public:
  template <class Body>
  void guard(int64_t item, const Body& body) noexcept {
    try {
      body();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (item < item_) {
        item_ = item;
        exception_ = std::current_exception();
      }
    }
  }
  bool precedes(int64_t item) const { return item_ < item; }
  void rethrow() const {
    if (exception_) std::rethrow_exception(exception_);
  }

 private:
  std::mutex mutex_;
  std::atomic<int64_t> item_ = std::numeric_limits<int64_t>::max();
  std::exception_ptr exception_;
};

}  // namespace

void check_thread_count(int count) {
  if (count < 1 || count > most_threads) {
    fail(ErrorKind::value, "expected from 1 to {} threads, got {}", most_threads, count);
  }
}

void set_threads(int count) {
  check_thread_count(count);
  chosen_threads = within_reason(count);
}

int get_threads() {
  static const int default_threads = within_reason(omp_get_max_threads());
  const int chosen = chosen_threads;
  return chosen > 0 ? chosen : default_threads;
}

int available_threads() {
  if (omp_in_parallel() != 0) return 1;
  return scoped_threads > 0 ? scoped_threads : get_threads();
}

ThreadScope::ThreadScope(std::optional<int> count) : previous_(scoped_threads) {
  scoped_threads = count ? within_reason(*count) : previous_;
}

ThreadScope::~ThreadScope() { scoped_threads = previous_; }

LibraryThreads::LibraryThreads() : previous_(omp_get_max_threads()) { omp_set_num_threads(available_threads()); }

LibraryThreads::~LibraryThreads() { omp_set_num_threads(previous_); }

void parallel_for(int64_t count, int64_t grain, FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t most_ranges = count / std::max<int64_t>(grain, 1);
  const int threads = most_ranges < 2 ? 1 : static_cast<int>(std::min<int64_t>(available_threads(), most_ranges));
  if (threads == 1) return body(0, count);
  EarliestFailure failure;
#pragma omp parallel num_threads(threads)
  {
    const int64_t team = omp_get_num_threads();
    const int64_t member = omp_get_thread_num();
    const auto start = [&](int64_t range) { return count / team * range + std::min(range, count % team); };
    failure.guard(member, [&] { body(start(member), start(member + 1)); });
  }
  failure.rethrow();
}

void parallel_each(int64_t count, FunctionRef<void(int64_t, int)> body) {
  const auto threads = static_cast<int>(std::min<int64_t>(available_threads(), count));
  if (threads <= 1) {
    for (int64_t item = 0; item < count; ++item) body(item, 0);
    return;
  }
  EarliestFailure failure;
  std::atomic<int64_t> next = 0;
#pragma omp parallel num_threads(threads)
  for (int64_t item = next++; item < count && !failure.precedes(item); item = next++) {
    failure.guard(item, [&] { body(item, omp_get_thread_num()); });
  }
  failure.rethrow();
}

}  // namespace serrate
