#pragma once

// Convolutions want their channels last, on every device. Each gets a transpose on either side, and the one after it is
// pushed through every node that can work in that layout too, until the next convolution takes it away. So
//
//     conv -> max_pool -> conv
//
// becomes `transpose -> packed_conv -> max_pool {channels_last} -> packed_conv -> transpose`.

#include <functional>

#include "passes/pattern.h"

namespace serrate::backends {

/// Whether a back end makes a `packed_conv` of this node.
using SuitsChannelsLast = bool (*)(const graph::Graph&, const graph::Node&);
/// Adds what replaces such a node, which is the root of the match. `x` and the result have their channels last.
using AddChannelsLast = std::function<graph::ValueId(const passes::Match&, graph::ValueId x)>;

/// Without `add`, the nodes that suit are of an `ops::Layer` that takes the flag `channels_last`.
passes::Rule layout_rule(SuitsChannelsLast suits, AddChannelsLast add = nullptr);

}  // namespace serrate::backends
