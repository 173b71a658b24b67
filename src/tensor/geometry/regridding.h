#pragma once

// Where the results of convolution, pooling, padding and resizing lie in the world. Nothing here needs storage.

#include <optional>
#include <span>

#include "tensor/geometry/geometry.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// Position `j` on an axis of a result lies at the coordinate `start + step × j` of the source.
struct AxisMap {
  double start = 0;
  double step = 1;

  AxisMap inverse() const { return {-start / step, 1 / step}; }

  friend bool operator==(const AxisMap&, const AxisMap&) = default;
};

/// Convolution and pooling: a result lies at the centre of its window. A transposed convolution has the inverse.
AxisMap window_map(int64_t kernel, int64_t stride, int64_t pad_before, int64_t dilation);
/// Resizing that keeps the field of view. `step` is the old length over the new one.
AxisMap half_pixel_map(double step);
/// Resizing that keeps the centres of the first and last positions.
AxisMap corner_map(int64_t old_length, int64_t new_length);
/// Resizing that copies position `floor(j × step)`: the grid of that step which is nearest to what it copies.
AxisMap floor_map(double step, int64_t new_length);

/// The affine of the result, given a map for each of its first columns.
Affine regridded(Affine affine, std::span<const AxisMap> maps);

/// A layout of this shape, and of the source's rank, with a map for each of its last axes that changes. Entries along
/// those are dropped. The source is regular. An axis that is `mixed`, or changes its length without a map, carries
/// nothing.
Layout regridded(const Layout& source, std::span<const int64_t> shape, std::span<const std::optional<AxisMap>> maps,
                 AxisSet mixed);

}  // namespace serrate::tensor
