#pragma once

// Weights that are quantised block by block. The kernels read them where they lie, in the order of ONNX Runtime's
// MatMulNBits, so a model needs no second copy of them.

#include <cstddef>
#include <cstdint>

#include "base/narrow_types.h"
#include "base/strided.h"
#include "kernels/epilogue.h"
#include "kernels/intervals.h"

namespace serrate::kernels {

/// Lines of packed codes. A weight is `(level(code) - zero) * scale`, with the zero point and the scale of its block.
struct BlockMatrix {
  int64_t lines = 0;
  int64_t length = 0;
  /// How many neighbours in a line share a scale. The last block may be short.
  int64_t block = 1;
  int bits = 4;
  bool is_signed = false;
  /// Whether the first of two 4-bit codes is the high half of their byte.
  bool is_high_first = false;
  /// Whether codes and blocks run on from one line into the next, with no `line_bytes`, zero points or `groups`.
  bool is_continuous = false;
  /// The zero point of all blocks, or 0 if they have their own.
  int zero = 0;

  const std::byte* codes = nullptr;
  int64_t line_bytes = 0;
  /// (lines, blocks). Null stands for ones.
  const float* scales = nullptr;
  /// At most one of these: lines of codes, each line from a new byte on; or floats that lie as the scales do.
  const std::byte* packed_zeros = nullptr;
  const float* float_zeros = nullptr;
  /// The block of each place in a line, if blocks are not runs of neighbours.
  const int32_t* groups = nullptr;
  /// The level of each code. Without these it is the code as an integer.
  const float* levels = nullptr;

  int64_t blocks() const { return divide_up(length, block); }
  int64_t zero_bytes() const { return packed_bytes(blocks(), bits); }
};

/// Throws an `ErrorKind::index` unless each of the `groups` is a block. The functions below rely on that.
void check_groups(const BlockMatrix& matrix);

/// Writes the weights at these places of a line, `step` floats apart.
void decode_line(const BlockMatrix& matrix, int64_t line, Interval places, float* out, int64_t step = 1);
/// Writes (lines, length).
void decode_matrix(const BlockMatrix& matrix, float* out);
/// As `gather` on the decoded matrix. With `fills_zeros` an index that is out of range gives zeros, and no error.
void gather_decoded(float* out, const BlockMatrix& matrix, const Strided& indices, int axis, bool fills_zeros);

struct BlockProduct {
  /// Each line is a column of the weights or, with this, a row.
  bool has_lines_as_rows = false;
  /// Whether each block of the data may be rounded to int8, with a scale of its own.
  bool allows_int8 = false;
};

/// As `PreparedMatrix::multiply`, for a matrix that is not empty. A row's result is the same whatever rows come with
/// it.
void multiply_blocks(const BlockMatrix& weights, const BlockProduct& product, const LayerData& data, int64_t rows,
                     const Epilogue& epilogue);

}  // namespace serrate::kernels
