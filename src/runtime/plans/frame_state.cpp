#include "runtime/plans/frame_state.h"

#include "base/fork_delay.h"

namespace serrate::runtime {
namespace {

/// The tables of a larger chunk would hold much memory, and take a small share of its time to make.
constexpr size_t most_samples_kept = 64;

}  // namespace

FrameStates::Lease FrameStates::lease() {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) return {new FrameState, {this}};
  Lease lease(idle_.back().release(), {this});
  idle_.pop_back();
  return lease;
}

void FrameStates::Return::operator()(FrameState* state) const {
  std::unique_ptr<FrameState> returned(state);
  if (state->most_count > most_samples_kept) return;
  for (Slot& slot : state->slots) slot.data.reset();
  const ForkDelay delay;
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(std::move(returned));
}

}  // namespace serrate::runtime
