#pragma once

// Reading and writing a row-major block through index arrays, as NumPy's advanced indexing does.

#include <span>
#include <vector>

#include "base/memory.h"
#include "base/strided.h"

namespace serrate::kernels {

/// Positions on one axis: integers of any type and with any strides, which count from the end when negative.
struct AxisIndex {
  int64_t axis;
  Strided positions;
};

/// What becomes of an element that is written to. `min` and `max` propagate NaN, and integers wrap round.
enum class Update { replace, add, multiply, min, max };

/// The elements that some indices select. Making it checks every index, and throws an `ErrorKind::index`.
class Selection {
 public:
  /// The indices are on rising axes of `shape`, and broadcast to `points`. Each point selects the other axes whole.
  Selection(const Dims& shape, std::span<const AxisIndex> indices, const Dims& points);
  /// Each point selects one element: `index` gives its position on one axis, and on the others it has its own.
  Selection(const Dims& shape, const AxisIndex& index);

  // In `out` and in `values` the points' axes come after `place` of the other axes. That is none of them, or all
  // those that lie before the last indexed one.

  Dims selected_shape(size_t place) const;
  void take(const Strided& out, const Strided& data, size_t place) const;
  /// `out` becomes `data` with the updates, applied point after point on any number of threads. `values` has the type
  /// of `data`, and broadcasts to the selected shape.
  void put(const Strided& out, const Strided& data, const Strided& values, size_t place, Update update) const;

 private:
  const int64_t* offsets() const { return reinterpret_cast<const int64_t*>(offsets_.get()); }

  /// The lengths of the whole axes before and after the last indexed one, and of the points' axes.
  Dims outer_shape_;
  Dims inner_shape_;
  Dims points_;
  /// An element lies at the sum of an outer offset, its point's offset and its place among the inner axes.
  std::vector<int64_t> outer_offsets_;
  Bytes offsets_;
};

/// Converts floats to int64. Throws an `ErrorKind::index` for one that is not a whole number of that range.
void whole_numbers(const Strided& out, const Strided& x);

}  // namespace serrate::kernels
