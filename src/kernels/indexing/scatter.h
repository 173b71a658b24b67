#pragma once

// Moving elements to and from listed places. Both sides have the same type and equal lengths, and do not overlap.

#include "kernels/blocks.h"

namespace serrate::kernels {

/// The caller's own numbers, which must outlive the result.
inline PerBlock listed(const int64_t* numbers) { return {.values = {std::shared_ptr<void>(), numbers}}; }

/// Copies blocks without axes, which are single elements. No two of `out` lie in one place.
void copy_points(const Blocks& out, const Blocks& in);

/// Writes or adds one block after the other, so blocks of `out` may coincide and the result is still the same on any
/// number of threads. Integers wrap round, and adding booleans is their "or".
void scatter(const Blocks& out, const Blocks& in, bool accumulate);

}  // namespace serrate::kernels
