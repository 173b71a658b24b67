#pragma once

// The entries that say where a scan came from, so that results can be put back there.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "serrate/tensor.h"
#include "tensor/geometry/geometry.h"

namespace serrate::tensor {

inline constexpr std::string_view source_shape_key = "source_shape";
inline constexpr std::string_view source_affine_key = "source_affine";
/// How the header of the scan's file stated its grid, so that a file that is saved from it can say the same.
inline constexpr std::string_view source_forms_key = "source_forms";
/// The same of the scan onto whose grid this one was resampled.
inline constexpr std::string_view target_forms_key = "target_forms";
/// False if the scan's file gave only the size of a voxel, so that the directions and the origin of its affine are a
/// convention. Assigning an affine removes this entry.
inline constexpr std::string_view oriented_key = "oriented";

void name_source(Meta& meta, const std::array<int64_t, 3>& size, const Affine& affine);

/// An entry of one scan, or None. Channels that came from several files each have their own, and the first counts.
MetaValue scan_entry(const Meta& meta, std::string_view key);

/// Whether the affine of one scan, if it has one, can be trusted to tell left from right.
bool is_oriented(const Meta& meta);

/// Sets an affine that was derived from the scan's own, and so says nothing new about its orientation.
void set_grid(Tensor& scan, const std::optional<Affine>& affine);

}  // namespace serrate::tensor
