#pragma once

// Numbers that an operator is given as the elements of an input.

#include <string_view>

#include "ops/operator.h"

namespace serrate::ops {

/// The one integer of that input, or a new symbol where only the data tells. Throws, saying `what` it is, if it is
/// below `least`.
Expr given_length(const Inference& in, size_t index, std::string_view what, int64_t least = 0);

/// Throws unless that input has one element.
double given_number(const Call& call, size_t index);

}  // namespace serrate::ops
