#pragma once

// A layout as plain values, for whatever stores a tensor or sends it to another process.

#include <optional>
#include <string_view>

#include "serrate/meta.h"
#include "tensor/geometry/geometry.h"
#include "tensor/layout/layout.h"

namespace serrate::tensor {

/// The lengths with their marks, the entries and the geometry: only as much of each as the layout can see. It starts
/// with the version of its form.
MetaValue describe(const Layout& layout);

/// The contiguous layout. Throws an `ErrorKind::value` for anything that `describe` cannot have given, or that has
/// another number of elements than `count`.
Layout restore(const MetaValue& description, std::optional<int64_t> count);

/// What goes with a description: the elements in row-major order, without a copy where they lie so. Where NumPy must
/// hold them, bfloat16 goes `as_bits` of uint16.
Tensor elements_in_a_row(const Tensor& x, bool as_bits);
/// The tensor again, from its elements in any rectangular shape and the name of its type.
Tensor restore(const MetaValue& description, std::string_view dtype, const Tensor& elements);

/// How many lists lie around a metadata value in a description.
inline constexpr int description_depth = 4;
/// Throws an `ErrorKind::value` for a metadata value that is nested deeper than Python's may be.
void check_nesting(const MetaValue& value);

/// For a grid that comes from outside. Throws unless it is one.
Geometry checked_geometry(const Structure& structure, const Grid& grid);

}  // namespace serrate::tensor
