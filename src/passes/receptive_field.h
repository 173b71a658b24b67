#pragma once

// How much of one axis of the inputs each value of a graph reads, which decides whether a window's tiles can equal the
// whole. The graph is a `SizedGraph`'s.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "passes/axis_position.h"

namespace serrate::passes {

/// Distances count the input's voxels. After two convolutions with a kernel of 3 and a stride of 2, `before` and
/// `after` are 1 + 2 and `period` is 4.
struct ReceptiveField {
  AxisPosition position;
  /// The exact centres of what the voxels read. Unlike a `GridPath`, it is never moved onto an earlier grid.
  ops::AxisMap map = {};
  /// How far to each side of its centre a voxel reads.
  double before = 0;
  double after = 0;
  /// How much more of the inside it reads if it lies beyond an end.
  double mirrored = 0;
  /// Moving the input by a multiple of this moves every grid on the way by whole voxels.
  int64_t period = 1;

  double last_edge() const { return map.edge(position.length); }
};

/// Why a value cannot be computed from a part of the axis.
struct Obstacle {
  size_t node;
  std::string_view reason;
};

/// How a value depends on the axis. With none of these, it does not depend on the axis's elements.
struct Dependence {
  std::optional<ReceptiveField> field;
  std::optional<Obstacle> obstacle;
  /// An obstacle that arises from these very lengths, such as a resize by an odd ratio.
  std::optional<Obstacle> irregularity;
};

/// One for each value. The starts have one length, and count as one axis.
std::vector<Dependence> dependences(const graph::Graph& graph, std::span<const Start> starts);

/// The first node behind `output` at which a tile of the axis is not computed as that part of the whole is.
std::optional<Obstacle> find_difference(const graph::Graph& whole, const graph::Graph& tile,
                                        std::span<const Start> starts, size_t output);

}  // namespace serrate::passes
