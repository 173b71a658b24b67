#pragma once

// How each operator carries an axis of an input to a result. Geometry and windows are both built on this.

#include <optional>

#include "ops/operator.h"

namespace serrate::ops {

/// Place `j` on the result's `axis` lies at place `origin + step * j` of the input's.
struct AxisLink {
  /// Stands for an axis of length 1 that the result lacks.
  static constexpr int64_t no_axis = -1;

  int64_t axis = 0;
  double origin = 0;
  double step = 1;
  /// How far from there, in the input's places, the elements lie that it reads.
  double reach = 0;
  /// Whether it computes on a grid of its own, rather than moving elements.
  bool is_filter = false;
  /// Whether every place depends on the whole axis, or on its far end.
  bool sees_all = false;
  /// How far from an end of the input it reads to make the places beyond that end.
  double mirrored = 0;
};

/// One node, whose lengths are all numbers.
struct LinkedNode {
  const Operator& op;
  const Inference& in;
  std::span<const Type> results;
};

/// Nothing where the axis does not reach the result as a regular grid, or where no rule tells that it does.
std::optional<AxisLink> link_axis(const LinkedNode& node, size_t input, size_t axis, size_t output);

/// Whether the operator only gives input 0 another shape, so that no rule but the order of elements holds.
bool is_reshape(const Operator& op);
/// Whether its inputs after the first hold lengths or places, which links account for.
bool takes_lengths(const Operator& op);

}  // namespace serrate::ops
