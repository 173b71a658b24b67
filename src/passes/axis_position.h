#pragma once

// Follows one axis of a graph's inputs through one node. The graph is a `SizedGraph`'s.

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "ops/axis_link.h"

namespace serrate::passes {

/// An axis of a graph's input, both by their numbers.
struct Start {
  size_t input;
  int64_t axis;
};

/// Where a followed axis is in a value.
///
/// After a reshape it may share an axis. In tokens of shape (1, H × W, C) the height has `axis` 1 and `inner` W, and
/// the width has `axis` 1 and `inner` 1. With a class token in front, both have `before` 1.
struct AxisPosition {
  /// The value's axis, or `AxisLink::no_axis`.
  int64_t axis = 0;
  int64_t length = 0;
  /// How many elements along the value's axis belong to one voxel.
  int64_t inner = 1;
  /// How many elements at each end of the value's axis belong to none.
  int64_t before = 0;
  int64_t after = 0;

  /// Whether it has an axis of the value to itself.
  bool fills_axis(const graph::Type& type) const { return axis >= 0 && type.shape[axis] == length; }
  friend bool operator==(const AxisPosition&, const AxisPosition&) = default;
};

/// What a node does to a followed axis.
struct Passage {
  /// Nothing if the axis is lost.
  std::optional<AxisPosition> position;
  /// It has a map only if the voxels change.
  ops::AxisLink link = {};
};

/// A node with what its operator's geometry rule needs.
class LinkedNode {
 public:
  LinkedNode(const graph::Graph& graph, const graph::Node& node);
  LinkedNode(const LinkedNode&) = delete;
  LinkedNode& operator=(const LinkedNode&) = delete;
  ~LinkedNode() = default;

  std::optional<ops::AxisLink> link(size_t input, int64_t axis, size_t output) const;
  /// `start` is where the axis came from.
  Passage carry(size_t input, const AxisPosition& position, size_t output, const Start& start) const;

 private:
  const graph::Graph& graph_;
  const graph::Node& node_;
  std::vector<const ops::Operand*> operands_;
  ops::Findings findings_;
  ops::Inference in_;
  ops::Types results_;
  bool are_results_sized_ = true;
};

}  // namespace serrate::passes
