#pragma once

// The two ways behind `multiply_blocks`.

#include "kernels/packed/block_matrix.h"

namespace serrate::kernels {

struct BlockLayer {
  const BlockMatrix& weights;
  /// Whether staging-inl.h can read the weights. Others are decoded one by one.
  bool is_staged;
  bool has_lines_as_rows;
  int64_t depth;
  int64_t columns;
  int64_t rows;
  LayerData data;
  const Epilogue& epilogue;
};

void multiply_blocks_in_floats(const BlockLayer& layer);
/// False, with nothing done, if the processor or the weights do not suit. The number of rows has no say in that.
bool multiply_blocks_in_int8(const BlockLayer& layer);

}  // namespace serrate::kernels
