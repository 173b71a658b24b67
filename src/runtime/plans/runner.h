#pragma once

#include <optional>
#include <stop_token>
#include <vector>

#include "runtime/plans/frame.h"
#include "runtime/plans/plan_set.h"

namespace serrate::runtime {

/// Runs a graph on whole inputs, any number of times, on one thread.
class Runner {
 public:
  /// None of the feeds may vary, and no output may come twice. Resident ones need the `workspace` whose queue has made
  /// them.
  Runner(const PlanSet& plans, backends::WorkspacePool& pool, std::vector<size_t> outputs, std::stop_token stop,
         backends::Workspace* workspace = nullptr)
      : plans_(plans), pool_(pool), outputs_(std::move(outputs)), stop_(std::move(stop)), workspace_(workspace) {}

  /// A result on the host never shares memory with an input, a weight or another result.
  std::vector<ops::Constant> run(std::span<const Strided> inputs);

  /// Before the first run, as for a `Frame`.
  void draw_from(const Draws& draws) { draws_ = draws; }
  /// Has the runs to come add up their seconds in `frame`.
  void start_timing() { is_timed_ = true; }
  /// That of the last run.
  const Frame& frame() const { return *frame_; }

 private:
  const PlanSet& plans_;
  backends::WorkspacePool& pool_;
  std::vector<size_t> outputs_;
  std::stop_token stop_;
  backends::Workspace* workspace_;
  bool is_timed_ = false;
  Draws draws_;

  // Those of the last run.
  const Plan* plan_ = nullptr;
  /// Empty if the plan's whole schedule serves.
  std::optional<Schedule> schedule_;
  std::optional<Frame> frame_;
  std::vector<Dims> shapes_;
  std::vector<int64_t> symbols_;
};

}  // namespace serrate::runtime
