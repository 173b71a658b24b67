#pragma once

// Applies the rule of grid_path.h to tensors whose layers another library computes, one operation at a time. The path
// travels in `Geometry::history`. Nothing here needs storage.

#include <optional>
#include <span>

#include "base/function_ref.h"
#include "tensor/geometry/axis_map.h"
#include "tensor/geometry/geometry.h"
#include "tensor/geometry/grid_path.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// The affine of the result, given a map for each of its first columns.
Affine regridded(Affine affine, std::span<const AxisMap> maps);
Affine regridded(Affine affine, const GridPath& path);

/// A layout of this shape, and of the source's rank, with a map for each of its last axes that changes. Entries along
/// those are dropped. The source is regular. An axis that is `mixed`, or changes its length without a map, carries
/// nothing.
Layout regridded(const Layout& source, std::span<const int64_t> shape, std::span<const std::optional<AxisMap>> maps,
                 AxisSet mixed);

/// Adds a slice of `source` to the path of its result. A crop may bring a network back to its input's grid.
void follow_slice(const Layout& source, Layout& result);

/// Runs `rule`, a broadcast or a concatenation along `axis`, after joining the paths that start from the same grid.
Layout with_joined_paths(std::span<const Layout> given, FunctionRef<Layout(std::span<const Layout>)> rule,
                         std::optional<int> axis = std::nullopt);

}  // namespace serrate::tensor
