#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "backends/weights.h"
#include "backends/workspace.h"
#include "passes/fusion.h"

namespace serrate::backends {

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

  /// Uninitialised memory for values. Throws an `ErrorKind::value` if there is not enough.
  virtual Bytes allocate(int64_t size) const = 0;
  /// Between two blocks of one type and shape.
  virtual void copy(const Strided& out, const Strided& in) const = 0;
  /// The context of one worker's calls. A back end with streams gives a class of its own.
  virtual std::unique_ptr<Workspace> make_workspace() const { return std::make_unique<Workspace>(*this); }

  /// Replaces weights, in the graph and in its bodies, by constants that lie with the back end. The graph no longer
  /// holds the originals then, and all its plans share the prepared ones.
  virtual void prepare(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off) const = 0;
  /// Chooses layouts and kernels for a prepared graph, and notes in `applied` the rules that it used.
  virtual void lower(graph::Graph& graph, WeightCache& weights, const passes::RuleNames& off,
                     passes::Applied& applied) const = 0;

  /// How many samples `map` should take through a lowered graph at a time, as the mean number of elements in a value.
  virtual double chunk_size(const graph::Graph& graph) const = 0;
  /// How many chunks can run at once, for a call made on this thread.
  virtual int workers() const = 0;
  /// Whole lines for the top of `explain()`, or nothing.
  virtual std::string remarks() const = 0;
};

}  // namespace serrate::backends
