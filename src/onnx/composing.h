#pragma once

// Short forms for translations that are made of several operators.

#include "onnx/translation.h"

namespace serrate::onnx {

/// The length of an axis, as an int64 vector of one element.
ValueId length_of(NodeContext& node, ValueId x, int64_t axis);
/// Reshapes to the lengths that these int64 vectors hold, one after the other. A zero means zero.
ValueId reshaped(NodeContext& node, ValueId x, const ValueIds& lengths);
ValueId flattened(NodeContext& node, ValueId x);
ValueId unsqueezed(NodeContext& node, ValueId x, const Dims& axes);
ValueId summed(NodeContext& node, ValueId x, const Dims& axes, bool keeps_axes);
/// The int64 numbers from 0 up to the one integer in `count`. An error calls that `what`.
ValueId count_up(NodeContext& node, ValueId count, const std::string& what);
/// Half floats as float32 and integers as float64, for a computation of several steps that rounds only once.
ValueId widened(NodeContext& node, ValueId x);
/// A float32 vector.
Constant floats(const std::vector<double>& values);
/// A number with the type of `like`.
ValueId number_like(NodeContext& node, ValueId like, double value);
/// The type that an attribute names by its code. Throws for one that we lack.
DType type_attribute(const NodeContext& node, std::string_view name, DType fallback);

/// The only element of `x`, without axes.
ValueId as_scalar(NodeContext& node, ValueId x);
ValueId without_axis(NodeContext& node, ValueId x, int64_t axis);

// These also build inside a body, whose graph is not the node's.
ValueId integer(graph::Builder& graph, int64_t value);
/// The one element of a tensor, without axes. Throws unless it is of that type, or both are integers.
ValueId as_scalar(graph::Builder& graph, ValueId x, DType dtype, std::string_view what);
ValueId length_along(graph::Builder& graph, ValueId x, int64_t axis);
/// `start` and `end` are int64 scalars.
ValueId slice_along(graph::Builder& graph, ValueId x, int64_t axis, ValueId start, ValueId end);

/// Throws unless the node has at most this many inputs.
void expect_inputs(const NodeContext& node, size_t most);
/// Throws unless that input is floats.
void expect_floats(const NodeContext& node, size_t index);

}  // namespace serrate::onnx
