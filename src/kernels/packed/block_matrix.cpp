#include "kernels/packed/block_matrix.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/packed/block_methods.h"

namespace serrate::kernels {
namespace {

/// Weights that are worth a thread.
constexpr int64_t decoding_grain = 1 << 15;

float level_of(const BlockMatrix& matrix, uint8_t code) {
  if (matrix.levels != nullptr) return matrix.levels[code];
  const int sign = matrix.is_signed ? 1 << (matrix.bits - 1) : 0;
  return static_cast<float>((code ^ sign) - sign);
}

float zero_of(const BlockMatrix& matrix, int64_t line, int64_t blocks, int64_t block) {
  if (matrix.float_zeros != nullptr) return matrix.float_zeros[line * blocks + block];
  if (matrix.packed_zeros == nullptr) return static_cast<float>(matrix.zero);
  const std::byte* zeros = matrix.packed_zeros + line * packed_bytes(blocks, matrix.bits);
  return level_of(matrix, code_at(zeros, block * matrix.bits, matrix.bits));
}

}  // namespace

void check_groups(const BlockMatrix& matrix) {
  const int64_t blocks = matrix.blocks();
  for (int64_t place = 0; matrix.groups != nullptr && place < matrix.length; ++place) {
    if (matrix.groups[place] >= 0 && matrix.groups[place] < blocks) continue;
    fail(ErrorKind::index, "group index {} is out of range for {} blocks", matrix.groups[place], blocks);
  }
}

void decode_line(const BlockMatrix& given, int64_t line, Interval places, float* out, int64_t step) {
  const BlockMatrix matrix = given;
  const int64_t blocks = matrix.blocks();
  // A continuous matrix is read as one long line.
  const int64_t start = matrix.is_continuous ? line * matrix.length : 0;
  if (matrix.is_continuous) line = 0;
  const std::byte* codes = matrix.codes + line * matrix.line_bytes;
  const int64_t swap = matrix.is_high_first ? 1 : 0;
  for (int64_t place = start + places.begin; place < start + places.end;) {
    const int64_t block = matrix.groups != nullptr ? matrix.groups[place] : place / matrix.block;
    const int64_t end = matrix.groups != nullptr ? place + 1 : std::min((block + 1) * matrix.block, start + places.end);
    const float scale = matrix.scales != nullptr ? matrix.scales[line * blocks + block] : 1;
    const float zero = zero_of(matrix, line, blocks, block);
    for (; place < end; ++place, out += step)
      *out = (level_of(matrix, code_at(codes, (place ^ swap) * matrix.bits, matrix.bits)) - zero) * scale;
  }
}

void decode_matrix(const BlockMatrix& matrix, float* out) {
  if (matrix.length == 0) return;
  parallel_for(matrix.lines, decoding_grain / matrix.length + 1, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line)
      decode_line(matrix, line, {0, matrix.length}, out + line * matrix.length);
  });
}

void gather_decoded(float* out, const BlockMatrix& matrix, const Strided& indices, int axis, bool fills_zeros) {
  const int64_t count = element_count(indices.shape);
  const int64_t limit = axis == 0 ? matrix.lines : matrix.length;
  std::vector<int64_t> positions(count);
  if (count > 0) copy(contiguous(positions.data(), DType::int64, indices.shape), indices);
  for (int64_t& index : positions) {
    const bool is_inside = index >= -limit && index < limit;
    if (!is_inside && !fills_zeros)
      fail(ErrorKind::index, "index {} is out of range for axis {} of length {}", index, axis, limit);
    index = !is_inside ? -1 : index < 0 ? index + limit : index;
  }
  const int64_t width = axis == 0 ? matrix.length : 1;
  const int64_t items = axis == 0 ? count : matrix.lines * count;
  parallel_for(items, decoding_grain / (width + 8) + 1, [&](int64_t begin, int64_t end) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t position = positions[item % count];
      if (position < 0) {
        std::fill_n(out + item * width, width, 0.0F);
      } else if (axis == 0) {
        decode_line(matrix, position, {0, width}, out + item * width);
      } else {
        decode_line(matrix, item / count, {position, position + 1}, out + item);
      }
    }
  });
}

void multiply_blocks(const BlockMatrix& weights, const BlockProduct& product, const LayerData& data, int64_t rows,
                     const Epilogue& epilogue) {
  if (rows == 0) return;
  const bool transposes = product.has_lines_as_rows;
  const BlockLayer layer{.weights = weights,
                         .is_staged = !transposes && !weights.is_continuous && weights.scales != nullptr &&
                                      (weights.levels != nullptr ? weights.bits == 4 : 8 % weights.bits == 0),
                         .has_lines_as_rows = transposes,
                         .depth = transposes ? weights.lines : weights.length,
                         .columns = transposes ? weights.length : weights.lines,
                         .rows = rows,
                         .data = data,
                         .epilogue = epilogue};
  if (!product.allows_int8 || !multiply_blocks_in_int8(layer)) multiply_blocks_in_floats(layer);
}

}  // namespace serrate::kernels
