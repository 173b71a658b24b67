#pragma once

// The register tile that multiplies bfloat16 and adds in float32.
//
// The instruction takes two neighbours along the depth at once, so depths count *pairs*. Nothing here depends on the
// width of the processor's vectors, and where the instruction is missing other code gives the same bits.

#include <array>
#include <cstddef>
#include <cstdint>

#include "serrate/dtype.h"

namespace serrate::kernels {

enum class BFloat16Products {
  /// More slowly than float32.
  emulated,
  /// AVX-512 BF16, which our tile uses.
  vectors,
  /// AMX, which oneDNN uses. Such a processor has the vectors too, but they are slower there than float32.
  matrices,
};

/// The best that this processor has.
BFloat16Products bfloat16_products();

/// Memory that is asked for little by little while a product runs, so that it is in the cache for the next.
struct Upcoming {
  const void* start = nullptr;
  int64_t bytes = 0;
};

/// `sums = a × b`. Each element adds its products in order of depth, so its bits do not depend on the other rows.
/// Subnormal numbers count as 0.
struct PairProduct {
  static constexpr int64_t column_step = 16;
  static constexpr int64_t most_columns = 64;

  int64_t rows = 0;
  /// A multiple of `column_step`.
  int64_t columns = 0;
  int64_t pairs = 0;

  /// Pair `k` of a row starts at `a[row * a_stride + k * a_step]`.
  const BFloat16* a = nullptr;
  int64_t a_stride = 0;
  int64_t a_step = 2;
  /// Row-major (pairs, columns, 2).
  const BFloat16* b = nullptr;
  /// Row-major (rows, columns).
  float* sums = nullptr;
  /// Whether to go on from the sums that are there.
  bool adds = false;

  std::array<Upcoming, 2> upcoming = {};
};

/// How many rows the tile takes at once. The sums, one row of `b` and one broadcast fill the registers.
constexpr int64_t pair_tile_rows(int64_t columns) { return columns > 2 * PairProduct::column_step ? 6 : 12; }

/// The width of the panels into which so many columns are cut. The last may be narrower.
int64_t pair_panel_width(int64_t columns);

using PairKernel = void (*)(const PairProduct&);
/// The one for this processor.
PairKernel pair_kernel();

}  // namespace serrate::kernels
