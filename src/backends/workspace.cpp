#include "backends/workspace.h"

#include <algorithm>
#include <bit>

#include "backends/backend.h"
#include "base/fork_delay.h"

namespace serrate::backends {
namespace {

constexpr int64_t alignment = 64;
/// Finding a free place visits every place in use. Beyond this many, values are allocated apart, so that a wide graph
/// does not take quadratic time.
constexpr size_t most_places = 256;

// GCC defines the macro, and Clang has the feature.
#ifndef __has_feature
#define __has_feature(name) 0  // NOLINT(bugprone-reserved-identifier)
#endif
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
/// AddressSanitizer cannot see an overrun from one value into the next in the same block, so each is allocated apart.
constexpr bool pools = false;
#else
constexpr bool pools = true;
#endif

}  // namespace

Workspace::Workspace(const Backend& backend, int64_t largest_block)
    : queue_(backend.make_queue()), largest_block_(largest_block) {}

Bytes Workspace::scratch(int64_t size) {
  if (!pools || size > largest_block_ || used_.size() == most_places) return allocate(size);
  if (used_.empty() && wanted_ > capacity_) {
    const auto capacity = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted_)));
    block_ = allocate(capacity);
    capacity_ = capacity;
  }
  const int64_t padded = (size / alignment + 1) * alignment;
  int64_t begin = 0;
  auto next = used_.begin();
  for (; next != used_.end() && next->begin - begin < padded; ++next) begin = next->end;
  const int64_t end = begin + padded;
  wanted_ = std::max(wanted_, std::min(end, largest_block_));

  Bytes apart = end > capacity_ ? allocate(size) : nullptr;
  std::byte* data = apart ? apart.get() : block_.get() + begin;
  used_.insert(next, {begin, end});
  return {data, [this, begin, apart = std::move(apart)](std::byte*) {
            used_.erase(std::ranges::find(used_, begin, &Place::begin));
          }};
}

WorkspacePool::Lease WorkspacePool::lease() {
  const ForkDelay delay;
  const std::lock_guard lock(mutex_);
  if (idle_.empty()) idle_.push_back(std::make_unique<Workspace>(backend_));
  Lease lease(idle_.back().release(), {this});
  idle_.pop_back();
  return lease;
}

void WorkspacePool::Return::operator()(Workspace* workspace) const {
  std::unique_ptr<Workspace> returned(workspace);
  const ForkDelay delay;
  const std::lock_guard lock(pool->mutex_);
  pool->idle_.push_back(std::move(returned));
}

}  // namespace serrate::backends
