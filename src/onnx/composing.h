#pragma once

// Short forms for translations that are made of several operators.

#include "onnx/translation.h"

namespace serrate::onnx {

/// The length of an axis, as an int64 vector of one element.
ValueId length_of(Site& site, ValueId x, int64_t axis);
/// Reshapes to the lengths that these int64 vectors hold, one after the other. A zero means zero.
ValueId reshaped(Site& site, ValueId x, const ValueIds& lengths);
ValueId flattened(Site& site, ValueId x);
ValueId unsqueezed(Site& site, ValueId x, const Dims& axes);
ValueId summed(Site& site, ValueId x, const Dims& axes, bool keeps_axes);
/// The int64 numbers from 0 up to the one integer in `count`. An error calls that `what`.
ValueId count_up(Site& site, ValueId count, const std::string& what);
/// Half floats as float32 and integers as float64, for a computation of several steps that rounds only once.
ValueId widened(Site& site, ValueId x);
/// A float32 vector.
Constant floats(const std::vector<double>& values);
/// A number with the type of `like`.
ValueId number_like(Site& site, ValueId like, double value);
/// The type that an attribute names by its code. Throws for one that we lack.
DType type_attribute(const Site& site, std::string_view name, DType fallback);

/// The only element of `x`, without axes.
ValueId as_scalar(Site& site, ValueId x);
ValueId without_axis(Site& site, ValueId x, int64_t axis);

// These also build inside a body, whose graph is not the site's.
ValueId integer(graph::Builder& graph, int64_t value);
/// The one element of a tensor, without axes. Throws unless it is of that type, or both are integers.
ValueId as_scalar(graph::Builder& graph, ValueId x, DType dtype, std::string_view what);
ValueId length_along(graph::Builder& graph, ValueId x, int64_t axis);
/// `start` and `end` are int64 scalars.
ValueId slice_along(graph::Builder& graph, ValueId x, int64_t axis, ValueId start, ValueId end);

/// Throws unless the node has at most this many inputs.
void expect_inputs(const Site& site, size_t most);
/// Throws unless that input is floats.
void expect_floats(const Site& site, size_t index);

}  // namespace serrate::onnx
