#pragma once

// What all reductions of a tensor share.

#include <vector>

#include "base/function_ref.h"
#include "serrate/tensor.h"
#include "tensor/layout/structure.h"

namespace serrate::maths {

/// The order of axes that has these last.
std::vector<int> moved_last(const tensor::Structure& structure, tensor::AxisSet axes);

/// Calls `reduce(source, axes, keepdims)`: on `x`, or on its rows lined up where the options ask and it needs that.
Tensor reduce_aligned(const Tensor& x, const std::vector<int>& axes, const ReduceOptions& options,
                      FunctionRef<Tensor(const Tensor&, tensor::AxisSet, bool)> reduce);

}  // namespace serrate::maths
