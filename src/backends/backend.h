#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "backends/tiler.h"
#include "backends/weights.h"
#include "backends/workspace.h"
#include "passes/fusion.h"

namespace serrate::backends {

/// How a graph is run, as far as that decides where a device wants its nodes.
struct GraphUse {
  /// Marks the inputs that lie in the back end's own memory. If there are any, the outputs stay there.
  std::vector<bool> resident;
  /// Whether it runs in each iteration of a loop.
  bool is_repeated = false;
};

/// All that the runtime knows of a device. It is immutable, and shared between threads.
///
/// A graph is lowered in two steps. `prepare` comes once, when it has been imported. `lower` comes for each plan, when
/// the graph has been typed for that plan's inputs. An operator that a back end leaves alone runs by its own
/// `evaluate`.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Whether it computes in memory of its own. Its `lower` then marks the values that lie there, and adds the copies.
  virtual bool has_own_memory() const { return false; }
  /// For one worker of a back end that `has_own_memory`, and else null.
  virtual std::unique_ptr<Queue> make_queue() const { return nullptr; }
  /// Likewise: what cuts and blends windows there, through one of its queues.
  virtual std::unique_ptr<Tiler> make_tiler(Queue& /*queue*/) const { return nullptr; }

  /// Replaces weights, in the graph and in its bodies, by constants that lie with the back end. The graph no longer
  /// holds the originals then, and all its plans share the prepared ones.
  virtual void prepare(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off) const = 0;
  /// Chooses layouts and kernels for a prepared graph, and notes in `applied` the rules that it used.
  virtual void lower(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off, passes::Applied& applied,
                     const GraphUse& use) const = 0;

  /// How many samples `map` should take through a lowered graph at a time, as the mean number of elements in a value.
  virtual double chunk_size(const graph::Graph& graph) const = 0;
  /// How many chunks can run at once, for a call made on this thread.
  virtual int workers() const = 0;
  /// Whole lines for the top of `explain()`, or nothing.
  virtual std::string remarks(const graph::Graph& lowered) const = 0;
  /// Why its precision gains little or nothing on this graph, if that is so. Loading the model warns of it.
  virtual std::optional<std::string> shortfall(const graph::Graph& /*lowered*/) const { return std::nullopt; }
};

}  // namespace serrate::backends
