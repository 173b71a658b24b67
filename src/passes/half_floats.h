#pragma once

// A network that was saved in float16 or bfloat16 becomes the float32 network that it was made from, so that the same
// rules fuse it and the same kernels run it. Its inputs and outputs keep their types.
//
// Values between nodes are then no longer rounded, except where the 16 bits decide something:
//
//     y = cast(cast(x, f16), f32)    a file's own casts there and back, which are written to round or to overflow
//     y = equal(h, 0.1)              a comparison, since 0.1 in 16 bits equals only a rounded value
//     y = bit_cast(h, u16)

#include <set>

#include "graph/graph.h"

namespace serrate::passes {

/// The float types in which the file has its matrix products and convolutions, those of bodies included.
std::set<DType> product_types(const graph::Graph& graph);

/// The graph with float32 in place of the 16-bit floats. Its shape chains must be kept, and stay so.
graph::Graph widen_half_floats(const graph::Graph& graph);

}  // namespace serrate::passes
