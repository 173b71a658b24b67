#pragma once

// The entries that name the grid on which a scan came, so that results can be put back on it.

#include <array>
#include <span>
#include <string_view>

#include "tensor/geometry/geometry.h"

namespace serrate::tensor {

inline constexpr std::string_view source_shape_key = "source_shape";
inline constexpr std::string_view source_affine_key = "source_affine";

inline void name_source(Meta& meta, const std::array<int64_t, 3>& size, const Affine& affine) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(affine));
  meta.put(source_shape_key, MetaValue::Tuple{{size[0], size[1], size[2]}});
  meta.put(source_affine_key,
           MetaValue::Array{.type = "float64", .shape = {4, 4}, .bytes = {bytes.begin(), bytes.end()}});
}

}  // namespace serrate::tensor
