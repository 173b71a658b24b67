#pragma once

// Follows one axis of a graph's inputs to every value. The graph is a `SizedGraph`'s.

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "ops/axis_link.h"

namespace serrate::passes {

/// Where a traced axis lies in a value. Distances count the places of the traced axis.
struct Course {
  /// The value's axis, or `AxisLink::no_axis`. After a reshape it may hold other axes too, `inner` elements to a place.
  int64_t axis = 0;
  int64_t inner = 1;
  int64_t length = 0;
  /// Place `j` lies at `origin + step * j`.
  double origin = 0;
  double step = 1;
  /// How far the ends of the grid may have moved by the conventions of strides, padding and resizing.
  double play = 0;
  /// Two ways here differ by no more than their play, or by more.
  bool is_disputed = false;
  bool is_contradicted = false;

  /// How far to each side of its position a place reads.
  double before = 0;
  double after = 0;
  /// How much more it reads of the inside where it lies beyond an end.
  double mirrored = 0;
  /// Moving the input by a multiple of this moves every grid on the way by whole places.
  int64_t period = 1;

  double first_edge() const { return origin - step / 2; }
  double last_edge() const { return first_edge() + step * static_cast<double>(length); }
  /// Whether it has an axis of the value to itself.
  bool fills_axis(const graph::Type& type) const { return axis >= 0 && type.shape[axis] == length; }
  /// Whether it is the traced axis of that length again, but for its play.
  bool returns_to(int64_t traced_length) const;
};

/// Why a value cannot be computed from a part of the traced axis.
struct Obstacle {
  size_t node;
  std::string_view reason;
};

/// What a value has of the traced axis. With none of these, it does not depend on the axis's elements.
struct Trace {
  std::optional<Course> course;
  std::optional<Obstacle> obstacle;
  /// One that arises from these very lengths, such as a resize by an odd ratio.
  std::optional<Obstacle> irregularity;
};

/// An axis of an input, by their places.
struct Start {
  size_t input;
  int64_t axis;
};

/// One for each value. The starts have one length, and count as one axis.
std::vector<Trace> trace(const graph::Graph& graph, std::span<const Start> starts);

/// Where each of some axes lies in an output: on the grid of the input if the lengths all return to the input's.
struct Arrival {
  /// Empty unless every axis arrives, each as an axis of its own or as none.
  std::vector<Course> courses;
  bool is_in_conflict = false;
};
/// `traces` and `lengths` have an entry for each axis.
Arrival arrival(const graph::Graph& graph, std::span<const std::vector<Trace>> traces, std::span<const int64_t> lengths,
                size_t output);

/// The first node behind `output` at which a tile of the traced axis is not computed as that part of the whole is.
std::optional<Obstacle> find_difference(const graph::Graph& whole, const graph::Graph& tile,
                                        std::span<const Start> starts, size_t output);

/// Whether a position or a count differs from another by rounding alone.
bool is_near(double a, double b);

}  // namespace serrate::passes
