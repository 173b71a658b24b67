#pragma once

// Where a grid of voxels lies after a series of operations, and what happens where two such series meet. This is the
// one rule for ONNX graphs (passes/tracing.h) and for PyTorch (regridding.h).

#include <memory>
#include <span>
#include <vector>

#include "tensor/geometry/axis_map.h"

namespace serrate::tensor {

/// A grid, with the earlier grids that it was made from.
///
/// Layers differ in their conventions, so going down and up again seldom leads to exactly the same coordinates. Take
/// 8 voxels at 0, 1, ..., 7. A convolution with a kernel of 3, a stride of 2 and a padding of 1 puts 4 voxels at
/// 0, 2, 4, 6. Linear upsampling then puts 8 voxels at -0.5, 0.5, ..., 6.5. The network is trained to undo that half
/// voxel, so the last grid is meant to be the first.
///
/// Hence each step has a tolerance, here 0.5 for the stride, and a grid that has the lengths of an earlier one and
/// lies within the tolerance of the steps between them is that grid. Slices and pads have no tolerance, so a real
/// shift or flip always shows.
class GridPath {
 public:
  /// One axis of a grid, relative to some other grid.
  struct Axis {
    AxisMap map;
    int64_t length = 0;
  };

  enum class Agreement {
    /// All paths that met on the way were on one grid.
    exact,
    /// They differed within their tolerance. The grid has no affine, but a return to an earlier grid settles that.
    disputed,
    /// They differed by more, and nothing settles that.
    clash,
  };

  /// The first grid. Its maps usually are the identity.
  explicit GridPath(std::span<const Axis> axes);

  /// Relative to what the first grid is relative to.
  const std::vector<Axis>& axes() const;
  Agreement agreement() const;
  /// Whether it remembers no earlier grid.
  bool is_first() const;

  /// The grid after one operation, whose `steps` are relative to this grid.
  GridPath then(std::span<const Axis> steps) const;
  /// The grid of a sum, or of channels side by side. Both paths must start from the same voxels.
  GridPath joined(const GridPath& other) const;
  /// This grid with an agreement that is no better than `agreement`.
  GridPath at_best(Agreement agreement) const;

  /// Whether the two are copies of one path.
  friend bool operator==(const GridPath&, const GridPath&) = default;

 private:
  struct Grid;
  explicit GridPath(std::shared_ptr<const Grid> grid) : grid_(std::move(grid)) {}

  std::shared_ptr<const Grid> grid_;
};

}  // namespace serrate::tensor
