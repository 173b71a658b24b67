#pragma once

#include <span>
#include <stop_token>
#include <vector>

#include "backends/workspace.h"
#include "runtime/plans/draws.h"
#include "runtime/plans/plan.h"

namespace serrate::runtime {

/// Throws an `ErrorKind::stopped` if a stop has been requested.
void check_stop(const std::stop_token& stop);

/// The values of a plan while its steps run over a group of samples. One thread drives it.
class Frame {
 public:
  /// A frame that runs samples reads the values that they all share from `shared`. The frame that computes those has
  /// none. Without a `workspace` it takes one from the pool.
  Frame(const Plan& plan, backends::WorkspacePool& pool, const Frame* shared = nullptr,
        backends::Workspace* workspace = nullptr);

  const Plan& plan() const { return plan_; }
  size_t count() const { return count_; }

  /// Drops the values of the last group, and starts one with these samples, by their numbers in the batch. A frame
  /// that runs once counts as one sample, and is given none.
  void begin(std::span<const int64_t> samples = {});
  /// The same for samples of a body, whose errors name none.
  void begin_unnamed(size_t count);
  /// Goes on with only these samples of the group. It keeps their symbols, and their share of the plan's `kept_values`.
  void keep(std::span<const size_t> samples);
  /// For the caller to fill, as are the inputs.
  std::span<int64_t> symbols(size_t sample) const;
  Slot& input(size_t index) { return slots_[plan_.graph().inputs[index].value]; }
  /// For a graph that has a `draw` node. A body has none, and is given that node's result as an input.
  void draw_from(const Draws& draws) { draws_ = draws; }
  Bytes take(int64_t size) { return workspace_->scratch(size); }

  /// Errors come back as `graph::NodeError`, with the sample. A device has done all its work when this ends.
  void run(std::span<const Step> steps, const std::stop_token& stop);

  /// Valid until the next `begin`.
  Strided block(graph::ValueId id, size_t sample) const;
  Column column(graph::ValueId id) const { return {&slot(id), plan_.varies(id)}; }
  /// From now on no result is allocated for `claim`.
  void keep_results() { gives_results_ = false; }
  /// An output's memory for the caller to keep, if it was allocated for that and has not been claimed yet; else null.
  Bytes claim(graph::ValueId id);
  /// The memory of a value on the device, for the caller to read.
  Bytes share(graph::ValueId id);

  /// From now on adds up the seconds that each node takes.
  void start_timing() { seconds_.assign(plan_.graph().nodes.size(), 0); }
  const std::vector<double>& seconds() const { return seconds_; }

 private:
  using Memo = FrameState::Memo;

  const Slot& slot(graph::ValueId id) const {
    if (plan_.graph()[id].is_constant()) return plan_.constant(id);
    return shared_ != nullptr && !plan_.varies(id) ? shared_->slots_[id] : slots_[id];
  }
  void drop_values();
  /// In the batch, for messages.
  std::optional<int64_t> number_of(size_t sample) const;

  void run_steps(std::span<const Step> steps, const std::stop_token& stop);
  void run_on_queue(std::span<const Step> steps, const std::stop_token& stop);
  bool is_on_host(const graph::Node& node) const { return plan_.graph()[node.outputs[0]].device == ops::Device::host; }
  void run_control(size_t index, const std::stop_token& stop);
  void report_chunk_failure(const graph::Node& node, std::string_view failure) const;
  void check_types(const graph::Node& node);

  // The ways to run a node without bodies, which are in frame_nodes.cpp.
  void run_node(size_t index);
  void run_packed(size_t index);
  void run_by_offsets(size_t index);
  void run_per_sample(size_t index);
  /// For a node that allocates its own results.
  void produce_per_sample(const graph::Node& node);
  /// Makes a node's results of those that it has given for each sample.
  void store_results(const graph::Node& node, std::vector<std::vector<ops::Constant>>& results);
  /// For the one sample of a node that `appends`.
  void append_in_place(const graph::Node& node);

  /// Whether the node's memo holds for this run. If not, it is void until `remember`.
  bool recall(size_t index, bool is_joint);
  void remember(size_t index, bool is_joint);
  /// Gives the blocks of a node's memo the addresses that its values have now.
  ops::Call call_of(size_t index);
  /// The blocks of one sample's inputs, and then those of its results.
  void list_blocks(const graph::Node& node, size_t sample, std::vector<Strided>& blocks) const;
  /// Fills in the shapes of the results of a packed node, and the blocks of its one call.
  void infer_packed(size_t number);
  /// Fills in the shapes of the node's results. Returns whether they are a view of its first input.
  bool infer_per_sample(const graph::Node& node);
  /// Whether the node's shape rule is asked the same for this sample as for the one before.
  bool repeats_previous(const graph::Node& node, size_t sample);
  void evaluate_sample(const graph::Node& node, size_t sample, std::vector<Strided>& blocks, ops::Context* context);
  /// Sets an operand for the next shape rule.
  void set_operand(size_t index, graph::ValueId id, std::span<const int64_t> shape, const std::byte* data);
  void allocate_results(const graph::Node& node);

  const Plan& plan_;
  const Frame* shared_;
  backends::WorkspacePool& pool_;
  backends::WorkspacePool::Lease lease_;
  backends::Workspace* workspace_;
  /// Null on the CPU.
  backends::Queue* queue_ = workspace_->queue();
  std::span<const int64_t> samples_;
  size_t count_ = 1;
  Draws draws_;
  /// It comes after the workspace, since its values must go back there.
  FrameStates::Lease state_;
  std::vector<Slot>& slots_ = state_->slots;
  bool gives_results_ = shared_ == nullptr;
  std::vector<Bytes> claimable_;
  std::vector<double> seconds_;
};

}  // namespace serrate::runtime
