#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

namespace serrate::job {

/// Passes items from one thread to another in order. The producer waits while the items in the queue weigh too much.
template <class Item>
class BoundedQueue {
 public:
  explicit BoundedQueue(int64_t capacity) : capacity_(capacity) {}

  /// Adds the item first and waits for room afterwards, so that a waiting producer holds no item of its own. Returns
  /// false once the queue is closed.
  bool push(Item item, int64_t weight) {
    std::unique_lock lock(mutex_);
    if (closed_) return false;
    items_.push_back(std::move(item));
    weight_ += weight;
    changed_.notify_all();
    changed_.wait(lock, [&] { return closed_ || weight_ < capacity_; });
    return !closed_;
  }

  /// Waits for an item, and takes all that there are. The result is empty only once the queue is closed.
  std::vector<Item> pop_all() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closed_ || !items_.empty(); });
    weight_ = 0;
    changed_.notify_all();
    return std::exchange(items_, {});
  }

  /// Either side may close it.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Item> items_;
  int64_t weight_ = 0;
  int64_t capacity_;
  bool closed_ = false;
};

}  // namespace serrate::job
