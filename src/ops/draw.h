#pragma once

// Where random numbers come from. The runtime gives each run, sample or tile a `Draw`, which enters the graph as the
// result of its one `draw` node. A `random` node is a plain function of that value, of its own place in the file, and
// of the iterations of the loops around it. So no pass can fold, merge or hoist one, and none has to know of them.

#include <cstdint>

#include "ops/operator.h"

namespace serrate::ops {

/// A key for each `number`, with no relation between them that matters. This is SplitMix64.
constexpr uint64_t derived_key(uint64_t key, uint64_t number) {
  key += (number + 1) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 30)) * 0xBF58476D1CE4E5B9;
  key = (key ^ (key >> 27)) * 0x94D049BB133111EB;
  return key ^ (key >> 31);
}

/// The elements of a `draw` node's result.
struct Draw {
  /// For the nodes that have no seed of their own.
  uint64_t key = 0;
  /// For those that have. It repeats even if the model has no seed.
  uint64_t repeatable_key = 0;

  Draw derived(uint64_t number) const { return {derived_key(key, number), derived_key(repeatable_key, number)}; }
};

/// Whether it is the operator `draw`, whose result the runtime writes.
bool is_draw(const Operator& op);

}  // namespace serrate::ops
