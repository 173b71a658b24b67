#pragma once

// Geometry through a reshape that merges spatial axes, and through the one that restores them.
//
//     x                            (4, 3, 4, 5)   directions on the axes 1, 2, 3
//     x.flatten(1)                 (4, 60)        merged = {3, 4, 5}, and the last direction is on axis 1
//     x.flatten(1).T               (60, 4)        that direction follows its axis, as any other does
//     ...reshape(3, 4, 5, 4)       (3, 4, 5, 4)   directions on the axes 0, 1, 2
//     ...reshape(5, 4, 3, 4)       (5, 4, 3, 4)   no geometry
//
// While axes are merged, the tensor shows no geometry. A slice or a flip of the merged axis means that none comes back.

#include <optional>

#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// The source's geometry with its directions on the axes of `shape`, which are identified by their numbers. Its
/// placements are still on the source's axes. Nothing unless each direction lies whole within one new axis, which holds
/// no other than directions.
std::optional<Geometry> regrouped_geometry(const Layout& source, const Dims& old_shape, const Dims& shape);

/// Whether two geometries on `structure` are both merged, and would give the same grids once restored.
bool are_same_merged_grids(const Structure& structure, const Geometry& a, const Geometry& b);

}  // namespace serrate::tensor
