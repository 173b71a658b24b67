#include "runtime/timings.h"

#include <mutex>

#include "base/fork_delay.h"

namespace serrate::runtime {

void record_time(Timings& timings, const Frame& frame) {
  static std::mutex mutex;
  const ForkDelay delay;
  const std::lock_guard lock(mutex);
  auto& times = timings[&frame.plan()];
  times.resize(frame.seconds().size());
  for (size_t node = 0; node < times.size(); ++node) {
    times[node] = {frame.plan().graph().nodes[node].op->name(), times[node].second + frame.seconds()[node]};
  }
}

}  // namespace serrate::runtime
