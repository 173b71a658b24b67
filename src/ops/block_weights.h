#pragma once

// What `block_dequantize`, `block_gather` and `block_linear` share: a matrix of weights that are quantised block by
// block. It is a run of inputs, and the attributes of a `BlockFormat`.

#include "ops/attributes.h"

namespace serrate::ops {

/// From the first of those inputs on. All but the codes may be omitted, and only the numbers of their elements count.
enum BlockInput : uint8_t {
  /// uint8.
  block_codes,
  /// float32, a line of them for each line of codes.
  block_scales,
  /// float32 like the scales, or uint8: codes, with each line from a new byte on.
  block_zeros,
  /// int32: the block of each place in a line.
  block_groups,
  /// float32: what each code stands for, if not for itself.
  block_levels,
  block_inputs,
};

/// `kernels::BlockMatrix` explains the fields.
struct BlockFormat {
  int64_t lines = 0;
  int64_t length = 0;
  int64_t block = 1;
  int64_t bits = 4;
  /// 0 for a continuous matrix.
  int64_t line_bytes = 0;
  int64_t zero = 0;
  bool is_signed = false;
  bool is_high_first = false;

  /// Throws for sizes that no matrix has.
  static BlockFormat of(const Attributes& attributes);
  Attributes attributes() const;

  int64_t blocks() const { return (length + block - 1) / block; }
};

}  // namespace serrate::ops
