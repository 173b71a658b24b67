#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "serrate/dtype.h"

namespace serrate::kernels {

/// How many of these rows reach each of the first `count` positions. None is longer.
std::vector<int64_t> column_lengths(std::span<const int64_t> lengths, int64_t count);

/// Writes the first item of each row, then the second of each row that has one, and so on. There is at least one row,
/// they lie end to end, and an item is `width` elements.
void rows_to_columns(std::byte* out, const std::byte* rows, DType dtype, std::span<const int64_t> lengths,
                     int64_t width);

}  // namespace serrate::kernels
