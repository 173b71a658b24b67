#pragma once

#include "base/strided.h"

namespace serrate::kernels {

/// `out[m, s] = x[m] × weights[groups[m, s]]`, as one product for each group. All blocks are row-major, and `groups`
/// holds int64. Throws an `ErrorKind::index` for a group that does not exist.
void grouped_matmul(const Strided& out, const Strided& x, const Strided& weights, const Strided& groups);

}  // namespace serrate::kernels
