#pragma once

// How an operator carries one axis of an input to a result. The geometry of results and the margins of windows are
// both built on this. All lengths here are numbers.

#include <optional>
#include <span>

#include "ops/operator.h"
#include "tensor/geometry/axis_map.h"

namespace serrate::ops {

using tensor::AxisMap;

struct AxisLink {
  /// In place of an axis: it has length 1, and the result lacks it.
  static constexpr int64_t no_axis = -1;
  /// In place of an axis: its elements are combined into one.
  static constexpr int64_t reduced = -2;

  /// The result's axis.
  int64_t axis = 0;
  /// Nothing if the elements stay where they are along the axis.
  std::optional<AxisMap> map = {};
  /// Whether every element depends on the whole axis, or on its far end.
  bool sees_all = false;
  /// How far inside the input it reads to make the elements beyond an end, as a reflecting pad does.
  double mirrored = 0;
  /// Whether other operands fill the rest of the result's axis.
  bool is_piece = false;
};

/// Asks where `axis` of `input` lies in the result `output`.
struct AxisQuery {
  const Inference& in;
  std::span<const Type> results;
  size_t input;
  size_t output;
  int64_t axis;

  size_t rank() const { return in[input].rank(); }
  int64_t length() const { return in[input].shape[axis].constant(); }
  const Type& result() const { return results[output]; }
  /// Whether `other`, which may count from the end, is this axis.
  bool is(int64_t other) const;
  /// Its index in a list of axes, if it is there.
  std::optional<size_t> index_in(const Dims& axes) const;

  // The usual answers.

  AxisLink kept(bool sees_all = false) const { return {.axis = axis, .sees_all = sees_all}; }
  /// The result takes every `step`-th element from `start` on.
  AxisLink sliced(int64_t start, int64_t step = 1) const;
  /// As in broadcasting, it keeps its distance from the last axis.
  AxisLink right_aligned() const;
  /// For a reduction over `axes`, which the result may keep with length 1.
  AxisLink reducing(const Dims& axes) const;
};

struct SlidingAxis;
/// For a kernel that slides along the axes after the batch and the channels.
AxisLink sliding_link(const AxisQuery& query, std::span<const SlidingAxis> axes, bool is_transposed);

}  // namespace serrate::ops
