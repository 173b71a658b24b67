#pragma once

// Geometry as matrices: reading it, making it and comparing it. Nothing here needs storage.

#include <array>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tensor/metadata/metadata.h"

namespace serrate::tensor {

/// Four rows of four. For a sample without geometry it is all NaN.
using Affine = std::array<double, 16>;

/// Geometry with its origins and steps multiplied into the matrices. These form an ordinary entry, so the code that
/// joins and stores entries handles them too. Their first columns belong to the spatial axes, in the structure's order.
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
/// The first three rows, for messages.
std::string affine_text(const Affine& affine);
/// Throws unless it is finite and its last row is (0, 0, 0, 1).
void check_affine(const Affine& affine);

/// Whether both have geometry, and more than 1e-4 apart in the origin or in the first `spatial_count` columns.
bool are_different_grids(const Affine& a, const Affine& b, int spatial_count);

/// Moves the first voxel of one direction by `start` positions. Says whether the result is still a grid.
bool shift_origin(Geometry& geometry, size_t direction, const Structure& structure, Formula start);

/// The rule for several operands with geometry, all on `structure`: a sample that lacks it takes the others'. `result`
/// has their joined entries already, and gets the geometry.
void join_geometry(const Structure& structure, Metadata& result, std::span<const Metadata* const> operands,
                   GridClash on_clash);

/// Takes the geometry off these axes, none of them spatial. Samples on one grid keep it, and others are mixed.
void fold_geometry(const Structure& structure, Metadata& metadata, AxisSet axes);

/// Notes that grids are mixed at these positions of `axes`, numbered in row-major order, which lose their geometry.
void mix_grids(const Structure& structure, Metadata& metadata, AxisSet axes, std::span<const int64_t> positions);
/// Takes the geometry from the samples whose grids are noted as mixed.
void drop_mixed_grids(const Structure& structure, Metadata& metadata);

/// The geometry of `source` on the same axis numbers of `target`. Throws where their lengths differ.
std::optional<Geometry> transfer_geometry(const Structure& source, const Metadata& metadata, const Structure& target);

}  // namespace serrate::tensor
