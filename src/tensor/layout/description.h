#pragma once

// A layout as plain values, for whatever stores a tensor or sends it to another process.

#include <optional>

#include "serrate/meta.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// The lengths with their marks, the entries and the geometry: only as much of each as the layout can see. It starts
/// with the version of its form.
MetaValue describe(const Layout& layout);

/// The packed layout. Throws an `ErrorKind::value` for anything that `describe` cannot have given, or that has another
/// number of elements than `count`.
Layout restore(const MetaValue& description, std::optional<int64_t> count);

/// For a grid that comes from outside. Throws unless it is one.
Geometry checked_geometry(const Structure& structure, const Grid& grid);

}  // namespace serrate::tensor
