#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "backends/backend.h"
#include "serrate/model.h"

namespace serrate::runtime {

/// For finding faults; see docs/architecture.md.
struct Switches {
  passes::RuleNames off;
  bool checks_types = false;
  /// In place of what the back end allows the sums of a window.
  std::optional<int64_t> window_bytes = {};

  static Switches from_environment();
};

/// The places where a model takes a slower way than the usual one, for `explain()`. Safe to share between threads.
class FallbackLog {
 public:
  explicit FallbackLog(bool throws) : throws_(throws) {}

  /// For a slower way that the model itself calls for.
  void note(std::string what) const;
  /// For a slower way that has worked where the fast one failed. That is a fault of ours, so under test this throws a
  /// `std::logic_error`.
  void report(std::string what) const;
  /// One line for each.
  std::string text() const;

 private:
  bool throws_;
  mutable std::mutex mutex_;
  mutable std::set<std::string> lines_;
};

/// What all the plans of one model share.
struct PlanContext {
  explicit PlanContext(const ModelOptions& options);

  /// Decides how to compute a network that was saved in 16-bit floats. It comes before any weight is prepared.
  void adapt_to(const graph::Graph& imported, const ModelOptions& options);

  Switches switches = Switches::from_environment();
  FallbackLog fallbacks{switches.checks_types};
  std::unique_ptr<const backends::Backend> backend;
  mutable backends::WeightCache weights;
  /// Whether each import of the file goes through `passes::widen_half_floats`.
  bool widens_half_floats = false;
};

}  // namespace serrate::runtime
