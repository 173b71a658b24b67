#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "passes/fusion.h"
#include "passes/packing.h"
#include "passes/specialize.h"
#include "runtime/plans/frame_state.h"
#include "runtime/plans/plan_context.h"

namespace serrate::runtime {

/// How one input of a model is fed.
struct Feed {
  /// Each sample has its own; otherwise there is one for all.
  bool varies = false;
  /// The model's batch axis, which a sample gets with length 1.
  std::optional<int> unit_axis = {};
  /// It lies on the device already. If any input does, the results stay there.
  bool is_resident = false;
  /// The graph is the body of a loop, or lies within one.
  bool is_repeated = false;
  /// For an input of the body of a loop: whether it counts the iterations, or else is carried through them.
  bool counts = false;
  bool is_carried = false;

  friend auto operator<=>(const Feed&, const Feed&) = default;
};
using Feeds = std::vector<Feed>;

/// A node to run, and the values that nothing needs after it.
struct Step {
  size_t node;
  graph::ValueIds last_uses;
};

struct Schedule {
  /// What is the same for all samples.
  std::vector<Step> once;
  std::vector<Step> varying;
};

/// What a frame would otherwise work out for a node each time that it runs.
struct NodeFacts {
  /// The symbols alone decide what its shape rule says, so the answer holds until they change.
  bool is_steady = false;
  /// It is an `ops::Producer`, or the `draw` node.
  bool produces = false;
  bool draws = false;
  /// It appends to a value that a loop carries.
  bool appends = false;
};

class PlanSet;

/// A graph that is specialised, fused, lowered and placed for one way of feeding it. It takes all lengths that meet
/// some assumptions.
class Plan {
 public:
  Plan(const graph::Graph& imported, const Feeds& feeds, const passes::Assumptions& assumptions,
       const PlanContext& context);
  ~Plan();

  const graph::Graph& graph() const { return graph_; }
  const PlanContext& context() const { return context_; }
  const backends::Backend& backend() const { return *context_.backend; }
  const passes::Placement& placement(size_t node) const { return packing_.placements[node]; }
  const NodeFacts& facts(size_t node) const { return facts_[node]; }
  FrameStates& frame_states() const { return frame_states_; }
  bool varies(graph::ValueId id) const { return packing_.varies[id]; }
  const Slot& constant(graph::ValueId id) const { return constants_[id]; }
  /// Of a node that holds graphs, one for each. Else none.
  const std::vector<std::unique_ptr<PlanSet>>& bodies(size_t node) const { return bodies_[node]; }
  bool checks_types() const { return context_.switches.checks_types; }
  /// Whether the host must wait for the device before this node runs.
  bool reads_download(const graph::Node& node) const;
  size_t symbol_count() const { return symbol_count_; }

  /// Reads the symbols off the shapes of the inputs. False if these break the plan's assumptions.
  bool bind(std::span<const Dims> shapes, std::span<int64_t> symbols) const;

  /// What it takes to compute these outputs.
  Schedule schedule(std::span<const size_t> outputs) const;
  /// The same for all outputs.
  const Schedule& whole_schedule() const { return whole_schedule_; }
  /// For the body of a loop, whose first iteration takes the whole schedule: the steps of the later ones, and the
  /// values that the first keeps for those. So what never changes is computed once, and only if the loop runs.
  const Schedule& repeated_schedule() const { return repeated_schedule_; }
  const graph::ValueIds& kept_values() const { return kept_values_; }
  /// Whether the value's memory may end up in a result of `run`.
  bool reaches_result(graph::ValueId id) const { return reaches_result_[id]; }

  /// A measure of a sample's work: the mean number of elements in its values.
  double sample_size(std::span<const int64_t> symbols) const;
  /// How much of that measure to run at a time.
  double chunk_size() const { return chunk_size_; }
  /// The same for `map`. Samples that go through time together need more company to fill a product's rows.
  double largest_chunk_size() const { return largest_chunk_size_; }

  std::string explain() const;

 private:
  struct Summary;

  void note_facts(const Feeds& feeds);
  void plan_bodies(bool is_repeated);
  void schedule_iterations(const Feeds& feeds);
  void estimate_sample_size(bool counts_inputs);
  /// The first plan of a body, or null if it has none.
  const Plan* usual_body(size_t node, size_t body) const;
  void add_to(Summary& summary) const;
  std::string graph_text() const;
  std::string assumptions_text() const;
  std::string node_remark(size_t node) const;
  std::string devices_text() const;

  const PlanContext& context_;
  graph::Graph graph_;
  passes::Applied applied_;
  passes::Packing packing_;
  std::vector<Slot> constants_;
  std::vector<NodeFacts> facts_;
  std::deque<graph::Graph> narrowed_bodies_;
  std::vector<std::vector<std::unique_ptr<PlanSet>>> bodies_;
  Schedule whole_schedule_;
  bool is_loop_body_ = false;
  Schedule repeated_schedule_;
  graph::ValueIds kept_values_;
  mutable FrameStates frame_states_;
  std::vector<bool> reaches_result_;
  size_t symbol_count_ = 0;
  graph::Expr total_size_;
  int64_t sized_values_ = 1;
  double chunk_size_ = 0;
  double largest_chunk_size_ = 0;
};

}  // namespace serrate::runtime
