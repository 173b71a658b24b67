#pragma once

// The vector code of integer convolution. A tile's rows are places of the result, and its lanes lie along the filters.
// The input's elements are unsigned and the weights' signed, as in products/integer_tile.h.

#include <cstddef>
#include <cstdint>
#include <span>

#include "serrate/dtype.h"

namespace serrate::kernels {

/// What becomes of the sums of a panel. Each array starts at its first filter, and can be read up to a panel's width.
struct PanelResults {
  /// Int32 is `sum + addend - row_sum * weight_zero`, wrapping. Float32 is `clamp(that * (factor * scale) + shift +
  /// residual, low, high)`. Bytes are `round(clamp(that * (factor * scale) + shift, lows, highs)) + zeros`.
  DType dtype;
  std::byte* out;
  /// In elements, from row to row of the results and of the residual.
  int64_t stride;

  const int32_t* addends;
  /// One for each row, or null if no weight has a zero point.
  const int32_t* row_sums = nullptr;
  const int32_t* weight_zeros = nullptr;

  float scale = 1;
  const float* factors = nullptr;
  const float* shifts = nullptr;
  /// May be null.
  const float* residual = nullptr;
  float low = 0;
  float high = 0;

  const float* lows = nullptr;
  const float* highs = nullptr;
  const int32_t* zeros = nullptr;
};

/// Some places times a few vectors of filters.
struct BytePanel {
  int64_t columns;
  const uint8_t* x;
  /// Row `r` multiplies the words at `x + starts[r] + offsets[k]` by row `k` of the weights.
  std::span<const int64_t> starts;
  std::span<const int64_t> offsets;
  /// Rows of whole vectors, with `group` signed bytes for each filter. What follows them is fetched into the cache.
  const int8_t* weights;
  PanelResults results;
};

struct ByteKernel {
  /// Elements in a word: four bytes with VNNI, and otherwise two int16.
  int64_t group;
  int64_t lanes;
  /// The most in a panel.
  int64_t vectors;
  void (*multiply)(const BytePanel&);

  /// Each filter has its own channel, and a panel is four vectors. `x` is bytes whatever the group, of which a panel's
  /// width is read at each offset. The offsets are those of the taps, in whole groups. For each such group the weights
  /// have a word of bytes or of int16 for each filter, at its `depthwise_place`.
  void (*multiply_depthwise)(const BytePanel&);

  /// Processors interleave bytes within blocks of 128 bits, which deals the channels out to the vectors four at a time.
  constexpr int64_t depthwise_place(int64_t column) const {
    const int64_t block = lanes < 4 ? lanes : 4;
    return column / block % 4 * lanes + column / (4 * block) * block + column % block;
  }
};

/// The fastest kernel for this processor, or the one on pairs that every processor has.
const ByteKernel& byte_kernel(bool pairs = false);

}  // namespace serrate::kernels
