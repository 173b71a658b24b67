#pragma once

// The shape that index arrays select, as NumPy has it.

#include "ops/inference.h"

namespace serrate::ops {

struct Selected {
  /// What the indices broadcast to.
  Lengths points;
  /// The axes without an index, with the points' axes after `place` of them.
  Lengths shape;
  size_t place = 0;
};

/// For data as input 0, and after it one index for each of these rising axes. The points' axes take the place of the
/// indexed ones if those are neighbours, unless they must come `first`.
Selected selected(const Inference& in, const Dims& axes, bool first = false);

/// The same for types alone, where no node is being typed.
Selected selected_at_load(std::span<const Operand* const> inputs, const Dims& axes, bool first = false);

/// Throws unless input 1 can hold, for some elements of input 0, their positions on this axis.
void expect_element_indices(const Inference& in, int64_t axis);

}  // namespace serrate::ops
