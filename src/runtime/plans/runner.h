#pragma once

#include <deque>
#include <optional>
#include <stop_token>
#include <vector>

#include "graph/control.h"
#include "runtime/plans/frame.h"
#include "runtime/plans/plan_set.h"

namespace serrate::runtime {

/// Runs a graph on whole inputs, any number of times, on one thread.
class Runner {
 public:
  /// None of the feeds may vary. Resident ones need the `workspace` whose queue has made them.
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
  std::vector<Step> steps_;
  std::optional<Frame> frame_;
  std::vector<Dims> shapes_;
  std::vector<int64_t> symbols_;
};

/// Runs the bodies of one node of a plan.
class BodyRunners : public graph::BodyRunner {
 public:
  BodyRunners(const Plan& plan, size_t node, backends::WorkspacePool& pool, const std::stop_token& stop);

  std::vector<ops::Constant> run(size_t body, std::span<const Strided> inputs) override;
  Dims typed_shape(size_t output) const override;

  /// Those of the sample that is being run.
  std::span<const int64_t> symbols;
  /// Whether a body has failed because the device was full.
  bool has_filled_device = false;

 private:
  const graph::Graph& graph_;
  const graph::Node& node_;
  std::deque<Runner> runners_;
};

}  // namespace serrate::runtime
