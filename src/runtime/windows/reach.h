#pragma once

// What the graph says about the margin with which tiles equal the whole. `whole` is the survey of the sample itself.

#include "runtime/windows/planner.h"

namespace serrate::runtime {

/// The voxels of context that a tile needs along a direction.
int64_t reach_of(const Subject& subject, const Survey& whole, size_t direction);
/// Tiles that start at multiples of this meet the model's strides as the whole does.
int64_t period_of(const Subject& subject, const Survey& whole, size_t direction);

/// Throws, naming the node, if one reads more than any margin holds.
void refuse_obstacles(const Subject& subject, const Survey& whole);
/// Throws, naming the node, if one computes these stretches otherwise than that part of the whole.
void refuse_differences(const Subject& subject, const Survey& whole, size_t direction,
                        std::span<const Tiling::Stretch> stretches);

}  // namespace serrate::runtime
