#pragma once

// Kernels that walk along one axis in order. They take *lines*: blocks with exactly that axis.

#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

/// The lines along the middle axis of row-major (outer, length, inner).
Blocks middle_lines(const Strided& block);

/// Calls `body(begin, end)` on ranges of lines, on several threads if there is enough to do.
void for_line_ranges(const Blocks& lines, FunctionRef<void(int64_t, int64_t)> body);

template <class T>
struct Line {
  Line(const Blocks& lines, int64_t index)
      : length(lines.axes[0].length[index]),
        step(lines.axes[0].stride[index]),
        first(reinterpret_cast<T*>(lines.data) + (length > 0 ? lines.offset[index] : 0)) {}
  T& operator[](int64_t position) const { return first[position * step]; }

  int64_t length;
  int64_t step;
  T* first;
};

/// Running sums, in 64 bits whatever the type. An exclusive sum leaves out the element itself.
void cumsum(const Blocks& out, const Blocks& x, bool exclusive, bool reverse);
void cumprod(const Blocks& out, const Blocks& x, bool exclusive, bool reverse);

/// Writes for each line the position of its largest or smallest element, or -1 if it has none. NaN beats every number,
/// and of equals the first wins unless `last`.
void position_of_extreme(int64_t* out, const Blocks& x, bool largest, bool last);
/// The first for `count` lines of one length, which lie end to end.
void position_of_extreme(int64_t* out, std::byte* x, DType dtype, int64_t count, int64_t length, bool largest);

/// Writes the first elements of each line in order, and their int64 positions, as many as those lines are long. Either
/// may be null. The order is stable, and NaN counts as the largest.
void sort(const Blocks* values, const Blocks* positions, const Blocks& x, bool descending);

}  // namespace serrate::kernels
