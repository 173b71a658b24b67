#pragma once

#include <array>
#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/plans/plan.h"

namespace serrate::runtime {

/// The plans for one way of feeding a graph. The first tier assumes most about the inputs' shapes and is the fastest,
/// and the last assumes nothing. Each is compiled when it is first needed. Safe to share between threads.
class PlanSet {
 public:
  PlanSet(const graph::Graph& imported, const PlanContext& context, Feeds feeds)
      : imported_(imported), context_(context), feeds_(std::move(feeds)) {}

  const graph::Graph& graph() const { return imported_; }

  /// The first plan whose guards accept these shapes, with its symbols bound. The shapes fit the declared ones.
  const Plan& choose(std::span<const Dims> shapes, std::vector<int64_t>& symbols) const;
  /// The plan that assumes most.
  const Plan& first() const;

 private:
  /// Null if that tier has no plan, which `explain()` then says.
  const Plan* tier(size_t index) const;
  std::unique_ptr<Plan> compile(size_t index) const;

  const graph::Graph& imported_;
  const PlanContext& context_;
  Feeds feeds_;
  static constexpr size_t tier_count = 3;
  mutable std::mutex mutex_;
  mutable std::array<std::atomic<bool>, tier_count> compiled_{};
  mutable std::array<std::unique_ptr<Plan>, tier_count> plans_;
};

}  // namespace serrate::runtime
