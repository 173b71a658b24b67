#pragma once

#include "arguments.h"

namespace serrate::gpu {

/// As the CPU's `BlockMatrix`. With no `line_bytes` it is continuous.
struct BlockWeights {
  const uint8_t* codes;
  const float* scales;
  const uint8_t* packed_zeros;
  const float* float_zeros;
  const int32_t* groups;
  const float* levels;
  int64_t lines;
  int64_t length;
  int64_t line_bytes;
  int64_t block;
  int64_t blocks;
  float zero;
  /// The sign bit of signed codes, or 0.
  int sign;
  /// 1 if the first code of a byte is its high half.
  int swap;
  int* fault;
};

/// A thread decodes so many neighbours in a line.
constexpr int block_run = 8;
/// `multiply_few` takes at most so many rows.
constexpr int most_block_rows = 4;

struct BlockArguments {
  BlockWeights weights;
  void* out;
  /// The indices, or the rows of the data.
  const void* in;
  /// How many of those, or of the lines that are decoded.
  int64_t count;
  int64_t first_line;
  bool fills_zeros;
};

}  // namespace serrate::gpu
