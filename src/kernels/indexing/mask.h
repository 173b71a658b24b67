#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "serrate/dtype.h"

namespace serrate::kernels {

struct TruePositions {
  /// How many each row has.
  std::vector<int64_t> counts;
  /// Each within its row, one row after the other.
  std::vector<int64_t> positions;
};

/// Finds the bytes other than 0 in rows of these lengths, which lie end to end.
TruePositions find_true(std::span<const std::byte> mask, std::span<const int64_t> lengths);

/// How many of them each row has.
std::vector<int64_t> count_true(std::span<const std::byte> mask, std::span<const int64_t> lengths);

/// Copies the elements whose byte of the mask is not 0, of which there are `count`.
void compress(std::byte* out, int64_t count, const std::byte* values, DType dtype, std::span<const std::byte> mask);

}  // namespace serrate::kernels
