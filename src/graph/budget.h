#pragma once

// A small file can ask for any amount of typing and folding, since loops nest and constants double. This keeps both in
// proportion to the file.

#include <cstdint>

#include "base/function_ref.h"

namespace serrate::graph {

/// What all the builders of one thread may do together. By default there is no limit.
struct Budget {
  /// Each node that is typed takes a step, and another for each of its inputs.
  int64_t steps = INT64_MAX;
  /// What constant folding may read and write.
  int64_t bytes = INT64_MAX;
};

/// Enough for a graph of this many steps to be typed many times over.
int64_t steps_to_allow(int64_t steps_of_graph);
/// Enough for weights of this many bytes to be widened from int8, scaled and transposed, one after the other.
int64_t bytes_to_allow(int64_t bytes_of_weights);

/// Throws an `ErrorKind::model` if `build` runs out of steps.
void with_budget(Budget budget, FunctionRef<void()> build);

/// Throws when the steps run out. The exception is no `Error`, so that the importer does not try another guess.
void spend_steps(int64_t count);
/// Whether less than half of the steps have been spent.
bool has_steps_to_spare();
/// False, and nothing is spent, if fewer are left.
bool try_spending_bytes(double count);

}  // namespace serrate::graph
