#pragma once

// Where the results of convolution, pooling, padding and resizing lie in the world. Nothing here needs storage.

#include <optional>
#include <span>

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

}  // namespace serrate::tensor
