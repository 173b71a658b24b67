#pragma once

// Kernels that compare the elements along a line.

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

/// Writes for each value how many elements of its row of `sorted` are smaller, or with `right` no larger. Both are
/// row-major and of one type, and `sorted` is one row or has a row for each row of values. A NaN value goes to the end.
void search_sorted(int64_t* out, const Strided& sorted, const Strided& values, bool right);

/// Writes for each element of some lines the int64 position of the largest or smallest one so far. NaN beats every
/// number, and of equals the last wins.
void running_extreme(const Blocks& out, const Blocks& x, bool largest);

}  // namespace serrate::kernels
