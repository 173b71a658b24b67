#pragma once

#include "onnx/scope.h"

namespace serrate::onnx {

/// One turn of a loop, as values of the level that it is built in.
struct Turn {
  Level& level;
  /// An int64 scalar that counts from 0.
  ValueId number;
  /// A bool scalar.
  ValueId goes_on;
  ValueIds carried;
  /// Tells apart the places where the turn is built.
  std::string step;
};

/// Gives whether to go on, the carried values, and any tensors to stack.
using BuildTurn = FunctionRef<ValueIds(const Turn&)>;

/// Adds a loop of at most `most` turns, of which `first` is the first, to that turn's level. Gives the last carried
/// values, and the stacks. Where no one body can be typed for all turns, each that a run takes is built for itself.
ValueIds add_loop(Site& site, ValueId most, const Turn& first, BuildTurn build);

}  // namespace serrate::onnx
