#pragma once

// The register-tiled product under integer matrices. A 32-bit word holds a few neighbours along the depth: four bytes,
// unsigned on the left and signed on the right, where the processor can add up their products exactly, and otherwise
// two int16. The instruction that multiplies bytes on older processors saturates, so it is never used.

#include <cstdint>

#include "kernels/epilogue.h"

namespace serrate::kernels {

/// `a × b - row_zeros · column_sums - row_sums · column_zeros` in wrapping int32, for a `b` of one panel.
struct IntegerPanelProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t words = 0;
  /// Rows of `words`, at any alignment.
  const uint8_t* a = nullptr;
  /// `words` rows of a panel's width.
  const int32_t* b = nullptr;
  /// Null, or the panel that the next call will read, which is fetched into the cache little by little meanwhile.
  const int32_t* upcoming = nullptr;

  const int32_t* row_zeros = nullptr;
  /// These two can be read up to a panel's width. Where no column has a zero point, `row_sums` is null.
  const int32_t* column_sums = nullptr;
  const int32_t* column_zeros = nullptr;
  const int32_t* row_sums = nullptr;

  /// Int32, or with scales float32: `activation(product * (scale * column_scales * row_scales) + bias + addend)`.
  void* out = nullptr;
  int64_t out_stride = 0;
  float scale = 1;
  const float* column_scales = nullptr;
  const float* row_scales = nullptr;
  const float* bias = nullptr;
  const float* addend = nullptr;
  RowActivation activation;
};

struct IntegerKernel {
  /// Elements in a word.
  int64_t group;
  /// Rows in a tile.
  int64_t rows;
  /// Columns in a panel.
  int64_t width;
  void (*multiply)(const IntegerPanelProduct&);
  /// False where the processor has no instruction that adds up products of integers.
  bool outruns_floats;
  /// A panel is filled with zeros to a multiple of so many words.
  int64_t word_step = 1;
};

/// The fastest kernel for this processor, or the one on pairs of int16 that every processor has.
const IntegerKernel& integer_kernel(bool pairs = false);

}  // namespace serrate::kernels
