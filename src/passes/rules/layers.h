#pragma once

// What the rules for convolutional layers share.

#include <optional>

#include "passes/pattern.h"

namespace serrate::passes {

/// The attributes of the layer that a convolution with packed filters becomes, if its bias is constant too.
std::optional<ops::Attributes> as_layer(const Graph& graph, const graph::Node& node);

/// The elements of a float32 constant, each repeated so that there are `count`. Their number must divide it.
std::vector<float> repeated(const graph::Value& constant, int64_t count);

}  // namespace serrate::passes
