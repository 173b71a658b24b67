#pragma once

// Geometry as matrices: reading it, making it and comparing it. Nothing here needs storage.

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "tensor/metadata/metadata.h"

namespace serrate::tensor {

/// Four rows of four. For a sample without geometry it is all NaN.
using Affine = std::array<double, 16>;

/// Geometry with its origins and steps multiplied out. The affines are an entry like any other, so whatever joins or
/// stores entries serves for them too. Their first columns belong to the spatial axes, in the structure's order.
struct Grid {
  Entry affines;
  AxisSet spatial_axes = 0;
};

/// There is none if no sample has geometry.
std::optional<Grid> grid_of(const Structure& structure, const Metadata& metadata);
Geometry geometry_of(const Structure& structure, const Grid& grid);
/// The same answer as `grid_of` gives, without computing a matrix.
bool has_grid(const Structure& structure, const Metadata& metadata);

Affine affine_at(const Column& affines, int64_t row);
/// An affine for each position of `axes` in row-major order. They include those that the entry lies along.
std::vector<Affine> read_affines(const Structure& structure, AxisSet axes, const Entry& affines);
/// The reverse.
Entry affine_entry(const Structure& structure, AxisSet axes, std::span<const Affine> affines);
/// Throws unless it is finite and its last row is (0, 0, 0, 1).
void check_affine(const Affine& affine);

/// Whether both have geometry, and more than 1e-4 apart in the origin or in the first `spatial_count` columns.
bool are_different_grids(const Affine& a, const Affine& b, int spatial_count);

/// Moves the first voxel of one direction by `start` positions. Says whether the result is still a grid.
bool shift_origin(Geometry& geometry, size_t direction, const Structure& structure, Formula start);

/// The rule for several operands with geometry, all on `structure`: a sample that lacks it takes the others', and
/// different grids are an `ErrorKind::value`.
std::optional<Geometry> join_geometry(const Structure& structure, std::span<const Metadata* const> operands);

/// The geometry of `source` on the same axis numbers of `target`. Throws where their lengths differ.
std::optional<Geometry> transfer_geometry(const Structure& source, const Metadata& metadata, const Structure& target);

}  // namespace serrate::tensor
