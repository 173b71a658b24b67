#pragma once

// What one operation does to one spatial axis. Graphs, `sr.image` and PyTorch all describe it with an `AxisMap`.

#include <cstdint>

#include "base/function_ref.h"

namespace serrate::tensor {

/// Voxel `j` of a result lies at the coordinate `start + step × j` of its source.
///
/// A kernel of 3 with a stride of 2 and a padding of 1 reads voxels -1..1, then 1..3, and so on. The centres are 0 and
/// 2, so `start` is 0, `step` is 2 and `reach` is 1.
struct AxisMap {
  enum class Kind {
    /// The voxels are only picked or moved, as by a slice or a pad.
    move,
    /// A convolution or a pooling.
    kernel,
    resize,
  };

  double start = 0;
  double step = 1;
  /// How far from that coordinate the voxels lie that it is computed from.
  double reach = 0;
  Kind kind = Kind::move;

  double at(double voxel) const { return start + step * voxel; }
  /// The coordinate at which `count` voxels end. They begin at `edge(0)`.
  double edge(int64_t count) const { return at(static_cast<double>(count) - 0.5); }
  bool is_identity() const { return start == 0 && step == 1; }
  /// Where the voxels lie that `next` makes of this map's result. It keeps no reach or kind.
  AxisMap then(const AxisMap& next) const { return {at(next.start), step * next.step}; }
  AxisMap inverse() const { return {-start / step, 1 / step, reach / step, kind}; }
};

/// Convolution and pooling: a result lies at the centre of its kernel. A transposed convolution has the inverse.
AxisMap kernel_map(int64_t kernel, int64_t stride, int64_t pad_before, int64_t dilation);
/// Resizing that keeps the field of view. `step` is the old length over the new one.
AxisMap half_pixel_map(double step);
/// Resizing that keeps the centres of the first and last voxels.
AxisMap corner_map(int64_t old_length, int64_t new_length);
/// Resizing that copies voxel `picked(j)`: the grid of this step that is nearest to what it copies. Doubling by
/// repeats thus puts each pair around its source.
AxisMap nearest_map(double step, int64_t new_length, FunctionRef<double(int64_t)> picked);
/// The same for voxel `floor(j × step)`.
AxisMap floor_map(double step, int64_t new_length);

/// Whether two coordinates or counts differ by rounding alone.
bool is_near(double a, double b);

}  // namespace serrate::tensor
