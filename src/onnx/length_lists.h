#pragma once

// Inputs that list lengths or axes, as exporters really write them.

#include "onnx/translation.h"

namespace serrate::onnx {

/// For an input that the standard wants as int64. A narrower one is a repair.
void widen_input(NodeContext& node, size_t index);

/// Gives a fixed length to each list of integers that has none, and says whether there was any. The first of several
/// inputs is the data.
bool fix_list_lengths(NodeContext& node);

/// For a list that stands for a set of the axes of input 0, in which naming one twice is a repair.
Dims distinct_axes(NodeContext& node, const Dims& axes);
/// The same for such a list as input 1, if it is known at load.
void keep_distinct_axes(NodeContext& node);

}  // namespace serrate::onnx
