#pragma once

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

/// Copies `in`, broadcast to the shape of `out` and converted to its type as NumPy's `astype` would. A float that an
/// integer type cannot hold gives an unspecified value. The two must not overlap.
void copy(const Strided& out, const Strided& in);

/// The same for each block. The two have equal lengths.
void copy(const Blocks& out, const Blocks& in);

}  // namespace serrate::kernels
