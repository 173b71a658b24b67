#include "tensor/geometry/grid_path.h"

#include <algorithm>
#include <cmath>

namespace serrate::tensor {
namespace {

using PathAxis = GridPath::Axis;

/// A path remembers no more grids than this, so that a long chain of operations takes constant time for each.
constexpr int longest_path = 64;

/// How far apart two grids are along an axis, or how far they may be.
struct Distance {
  /// Between their centres.
  double shift = 0;
  /// Between their ends, once the centres are put together.
  double stretch = 0;

  Distance operator+(const Distance& other) const { return {shift + other.shift, stretch + other.stretch}; }
  Distance operator-(const Distance& other) const { return {shift - other.shift, stretch - other.stretch}; }
};

Distance distance_between(const PathAxis& a, const PathAxis& b) {
  const double first = a.map.edge(0) - b.map.edge(0);
  const double last = a.map.edge(a.length) - b.map.edge(b.length);
  return {std::abs(first + last) / 2, std::abs(first - last) / 2};
}

bool lie_within(const PathAxis& a, const PathAxis& b, const Distance& tolerance) {
  const Distance excess = distance_between(a, b) - tolerance;
  return a.length == b.length && a.map.step * b.map.step > 0 &&
         is_near(std::max({excess.shift, excess.stretch, 0.0}), 0);
}

/// How far a step from `from` to `to` may move the grid by convention alone.
Distance tolerance_of(const AxisMap& step, const PathAxis& from, const PathAxis& to) {
  const double voxel = std::abs(from.map.step);
  // A stride could as well have started at any voxel within it.
  const double stride = std::abs(std::abs(step.step) - 1) / 2 * voxel;
  switch (step.kind) {
    case AxisMap::Kind::move: return {stride, stride};
    case AxisMap::Kind::resize: return distance_between(from, to);
    case AxisMap::Kind::kernel: break;
  }
  // An even kernel has its centre between two voxels, and stands for either. A kernel also trims or adds a border.
  const bool is_even = step.step == 1 && step.reach != std::floor(step.reach);
  return {is_even ? voxel / 2 : stride, distance_between(from, to).stretch};
}

bool is_crop(const PathAxis& step, const PathAxis& from) {
  return step.map.kind == AxisMap::Kind::move && step.map.step == 1 && step.map.start >= 0 &&
         step.map.start + static_cast<double>(step.length) <= static_cast<double>(from.length);
}

bool has_same_length(const PathAxis& a, const PathAxis& b) { return a.length == b.length; }

}  // namespace

struct GridPath::Grid {
  std::vector<Axis> axes;
  /// For each axis, the sum over the steps that led here.
  std::vector<Distance> tolerances;
  Agreement agreement = Agreement::exact;
  std::shared_ptr<const Grid> earlier = {};
  int depth = 0;
  /// How many of the last steps were slices and pads.
  int moves = 0;

  /// Whether this grid, which `steps` have just made of `previous`, is `target` again.
  bool returns_to(const Grid& target, const Grid& previous, std::span<const Axis> steps) const {
    for (size_t k = 0; k < axes.size(); ++k) {
      Distance tolerance = tolerances[k] - target.tolerances[k];
      // Padding on one side, as in a causal convolution, still leaves each voxel under its own kernel.
      const AxisMap& step = steps[k].map;
      if (step.kind == AxisMap::Kind::kernel && step.step == 1) {
        tolerance.shift = std::max(tolerance.shift, step.reach * std::abs(previous.axes[k].map.step));
      }
      // A network without padding may pass through the same lengths at two resolutions by chance.
      const bool is_finer = 2 * std::abs(axes[k].map.step) <= std::abs(target.axes[k].map.step);
      if (is_finer || !lie_within(axes[k], target.axes[k], tolerance)) return false;
    }
    return true;
  }

  double total_tolerance() const {
    double total = 0;
    for (const Distance& tolerance : tolerances) total += tolerance.shift;
    return total;
  }
};

GridPath::GridPath(std::span<const Axis> axes)
    : grid_(std::make_shared<const Grid>(Grid{{axes.begin(), axes.end()}, std::vector<Distance>(axes.size())})) {}

const std::vector<GridPath::Axis>& GridPath::axes() const { return grid_->axes; }
GridPath::Agreement GridPath::agreement() const { return grid_->agreement; }
bool GridPath::is_first() const { return grid_->earlier == nullptr; }

GridPath GridPath::then(std::span<const Axis> steps) const {
  const auto keeps = [](const Axis& step, const Axis& from) {
    return step.map.is_identity() && step.length == from.length;
  };
  if (std::ranges::equal(steps, axes(), keeps)) return *this;
  Grid next = *grid_;
  for (size_t k = 0; k < steps.size(); ++k) {
    next.axes[k] = {axes()[k].map.then(steps[k].map), steps[k].length};
    next.tolerances[k] = next.tolerances[k] + tolerance_of(steps[k].map, axes()[k], next.axes[k]);
  }
  // What is cropped before any layer has run is the input, as far as the network is concerned.
  if (next.depth < longest_path && !(is_first() && std::ranges::equal(steps, axes(), is_crop))) {
    next.earlier = grid_;
    ++next.depth;
  }
  const auto moves = [](const Axis& step) { return step.map.kind == AxisMap::Kind::move; };
  next.moves = std::ranges::all_of(steps, moves) ? std::min(next.moves + 1, longest_path) : 0;
  const auto coarsens = [](const Axis& step) { return std::abs(step.map.step) > 1; };
  for (auto target = grid_; target && agreement() != Agreement::clash; target = target->earlier) {
    if (!std::ranges::equal(next.axes, target->axes, has_same_length)) continue;
    if (next.returns_to(*target, *grid_, steps)) {
      if (std::ranges::none_of(steps, coarsens)) return GridPath(target);
      // On the way down from an enlarged input, the finer grids are still to be returned to.
      next.axes = target->axes;
      next.agreement = target->agreement;
      break;
    }
    if (next.depth - target->depth <= next.moves) {
      // A shift or a flip with no layer in it is deliberate, so the tolerance of later steps must not undo it.
      next.earlier = nullptr;
      next.depth = 0;
      break;
    }
  }
  return GridPath(std::make_shared<const Grid>(std::move(next)));
}

GridPath GridPath::joined(const GridPath& other) const {
  if (grid_ == other.grid_) return *this;
  Agreement found = std::max(agreement(), other.agreement());
  for (size_t k = 0; k < axes().size(); ++k) {
    if (lie_within(axes()[k], other.axes()[k], {})) continue;
    const bool is_close = lie_within(axes()[k], other.axes()[k], grid_->tolerances[k] + other.grid_->tolerances[k]);
    found = std::max(found, is_close ? Agreement::disputed : Agreement::clash);
  }
  // The path with less tolerance knows better where the grid lies.
  return (other.grid_->total_tolerance() < grid_->total_tolerance() ? other : *this).at_best(found);
}

GridPath GridPath::at_best(Agreement agreement) const {
  if (agreement <= grid_->agreement) return *this;
  Grid worse = *grid_;
  worse.agreement = agreement;
  return GridPath(std::make_shared<const Grid>(std::move(worse)));
}

}  // namespace serrate::tensor
