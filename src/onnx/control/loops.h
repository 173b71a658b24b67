#pragma once

#include "onnx/scope.h"

namespace serrate::onnx {

/// One iteration of a loop, as values of the level that it is built in.
struct Iteration {
  Level& level;
  /// An int64 scalar that counts from 0.
  ValueId number;
  /// A bool scalar.
  ValueId goes_on;
  ValueIds carried;
  /// Goes into the keys of the guesses in it, so that each unrolled iteration has guesses of its own.
  std::string step;
};

/// Gives whether to go on, the carried values, and any tensors to stack.
using BuildIteration = FunctionRef<ValueIds(const Iteration&)>;

/// Calls `build`, and meanwhile notes the iteration for the nodes in it that draw random numbers.
ValueIds build_within(const Iteration& iteration, BuildIteration build);

/// Adds a loop that starts with `first` and takes at most `most` iterations. Returns the last carried values, and then
/// the stacked ones. If no single body can be typed for all iterations, the loop is unrolled.
ValueIds add_loop(NodeContext& node, ValueId most, const Iteration& first, BuildIteration build);

}  // namespace serrate::onnx
