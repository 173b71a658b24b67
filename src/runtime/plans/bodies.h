#pragma once

// Running the bodies of `if` and `loop` nodes. The samples of a chunk that take the same plan of a body go through it
// as one *team*, packed as they are outside. In a loop they step together, and each leaves when it ends.

#include <optional>
#include <span>
#include <stop_token>
#include <vector>

#include "graph/control.h"
#include "runtime/plans/frame.h"
#include "runtime/plans/plan_set.h"

namespace serrate::runtime {

/// One run of a node with bodies, for the samples of the frame around it.
class BodyCall {
 public:
  /// With `gives_results`, the results share memory with nothing else.
  BodyCall(const Frame& outer, size_t node, backends::WorkspacePool& pool, backends::Workspace& workspace,
           bool gives_results, const std::stop_token& stop);

  /// Computes the results of these samples. Throws `backends::DeviceFull` if fewer of them might fit.
  void run(std::span<const size_t> samples);
  /// For each sample of the frame, one for each output of the node.
  std::vector<std::vector<ops::Constant>>& results() { return results_; }

  const Frame& outer() const { return outer_; }
  const graph::Node& node() const { return node_; }
  const graph::Control& control() const { return static_cast<const graph::Control&>(*node_.op); }
  const PlanSet& plans(size_t body) const { return *outer_.plan().bodies(index_)[body]; }
  Column input(size_t index) const { return outer_.column(node_.inputs[index]); }
  /// Sets a result to a value of one of the column's samples.
  void set_result(size_t sample, size_t output, const Column& column, size_t place);
  /// As `runtime::pick`, into memory that outlasts a team.
  void pick(Slot& picked, const Column& column, std::span<const size_t> samples) const;

 private:
  friend class TeamFrames;

  void run_branch(size_t side, std::span<const size_t> samples);

  const Frame& outer_;
  size_t index_;
  const graph::Node& node_;
  backends::WorkspacePool& pool_;
  /// On a device, bodies have a queue of their own, so that each frame's waits tell of its own kernels.
  backends::WorkspacePool::Lease lease_;
  backends::Workspace& workspace_;
  bool gives_results_;
  const std::stop_token& stop_;
  bool has_filled_device_ = false;
  std::vector<std::vector<ops::Constant>> results_;
};

struct Team {
  const Plan* plan;
  /// Places in the list of samples that it was formed from, in their order.
  std::vector<size_t> members = {};
  /// Those of all members.
  std::vector<int64_t> symbols = {};
  double size = 0;
};

/// Sorts `count` samples by the plans that they take, into teams of at most a chunk's size. `shape_of` gives the shape
/// of an input of the body for a sample.
std::vector<Team> form_teams(const PlanSet& plans, size_t count,
                             FunctionRef<std::span<const int64_t>(size_t input, size_t sample)> shape_of);

/// The values of a body for one team.
class TeamFrames {
 public:
  /// With `gives_results`, results that all members share are allocated for `Frame::claim`.
  TeamFrames(BodyCall& call, const Team& team, bool gives_results = false);

  /// Sets the symbols of all members.
  void bind(std::span<const int64_t> symbols);
  Slot& input(size_t index) { return frame_of(plan_.graph().inputs[index].value).input(index); }
  /// Fills an input, if the body reads it, with these samples of a column.
  void load(size_t index, const Column& column, std::span<const size_t> samples);
  void run(const Schedule& schedule);
  Column output(size_t index) const { return (own_ ? *own_ : shared_).column(plan_.graph().outputs[index].value); }
  Bytes claim(size_t index) { return shared_.claim(plan_.graph().outputs[index].value); }
  /// As `Frame::keep`.
  void keep(std::span<const size_t> members);

 private:
  Frame& frame_of(graph::ValueId id) { return plan_.varies(id) ? *own_ : shared_; }

  BodyCall& call_;
  const Plan& plan_;
  Frame shared_;
  /// Empty if the node runs once for all samples.
  std::optional<Frame> own_;
};

/// Takes these samples through a loop.
void run_loop(BodyCall& call, std::span<const size_t> samples);

}  // namespace serrate::runtime
