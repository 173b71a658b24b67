#pragma once

// What the two ways of tiling a sample share.

#include "passes/receptive_field.h"
#include "passes/sizing.h"
#include "runtime/windows/tiling.h"

namespace serrate::runtime {

/// What the graph says of the model, for inputs that have the given lengths along the window's axes.
struct Survey {
  Survey(const Subject& subject, Dims given);

  const graph::Value& result(size_t output) const { return sized.graph[sized.graph.outputs[output].value]; }
  const passes::Dependence& dependence(size_t direction, size_t output) const {
    return dependences[direction][sized.graph.outputs[output].value];
  }

  Dims lengths;
  passes::SizedGraph sized;
  /// By direction, and then by value.
  std::vector<std::vector<passes::Dependence>> dependences;
  /// By output. There is none unless each direction arrives as an axis, without a clash.
  std::vector<std::optional<passes::Arrival>> arrivals;
};

/// A tiling under construction.
class Planner {
 public:
  Planner(const Window& window, const Subject& subject);

 protected:
  const std::string& name_of(size_t output) const { return subject_.imported.outputs[output].name; }
  bool is_cut(size_t direction) const { return lengths_[direction] > directions_[direction].size; }
  /// Starts the outputs with the shapes that they have for the surveyed lengths.
  void take_shapes(const Survey& survey);
  /// Finds the axis of each direction in one of them.
  void take_axes(const Survey& tile, size_t index);

  const Window& window_;
  const Subject& subject_;
  std::span<const Direction> directions_;
  Dims lengths_;
  Tiling tiling_;

 private:
  Dims guess_axes(const Dims& tile, size_t index) const;
};

Tiling plan_blending(const Window& window, const Subject& subject);
Tiling plan_margins(const Window& window, const Subject& subject);

}  // namespace serrate::runtime
