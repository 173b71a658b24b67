#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/plans/plan.h"

namespace serrate::runtime {

/// The plans for one way of feeding a graph, from the one that assumes most to one that assumes nothing. Each is
/// compiled when it is first needed. Safe to share between threads.
class Ladder {
 public:
  Ladder(const graph::Graph& imported, const Switches& switches, Feeds feeds)
      : imported_(imported), switches_(switches), feeds_(std::move(feeds)) {}

  const graph::Graph& graph() const { return imported_; }

  /// The first plan that takes inputs of these shapes, with its symbols bound. The shapes fit the declared ones.
  const Plan& choose(std::span<const Dims> shapes, std::vector<int64_t>& symbols) const;
  /// The plan that assumes most.
  const Plan& first() const;

 private:
  /// Null if the graph cannot be typed under that rung's assumptions.
  const Plan* rung(size_t index) const;

  const graph::Graph& imported_;
  const Switches& switches_;
  Feeds feeds_;
  static constexpr size_t rung_count = 3;
  mutable std::mutex mutex_;
  mutable std::array<std::atomic<bool>, rung_count> compiled_{};
  mutable std::array<std::unique_ptr<Plan>, rung_count> plans_;
};

}  // namespace serrate::runtime
