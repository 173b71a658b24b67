#pragma once

// The vector loops on either side of a bfloat16 product.

#include <cstdint>

#include "kernels/intervals.h"
#include "kernels/products/linear.h"

namespace serrate::kernels {

/// Rounds row-major (rows, columns) to the nearest bfloat16, ties to even, and fills each row with zeros up to
/// `out_stride`. NaN stays NaN.
void round_rows(BFloat16* out, int64_t out_stride, const float* x, int64_t rows, int64_t columns);

/// The sums for some rows and columns of a row-major result.
struct SumBlock {
  const float* sums;
  int64_t sum_stride;
  Interval rows;
  Interval columns;
  int64_t out_stride;
};

/// Takes the block through the epilogue to its place in the result.
void write_block(const LayerData& data, const SumBlock& block, const Epilogue& epilogue);

}  // namespace serrate::kernels
