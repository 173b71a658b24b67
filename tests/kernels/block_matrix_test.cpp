#include "kernels/packed/block_matrix.h"

#include <cmath>

#include "every_target.h"

namespace serrate::kernels {
namespace {

/// Each array has just the size that it needs, so that a sanitizer sees any read past it.
struct RandomBlockMatrix {
  explicit RandomBlockMatrix(std::mt19937& random) {
    const auto pick = [&](std::initializer_list<int> choices) { return choices.begin()[random() % choices.size()]; };
    matrix = {.lines = pick({1, 7, 64, 83}),
              .length = pick({5, 32, 75, 528, 600}),
              .block = pick({7, 16, 32, 128, 512}),
              .bits = pick({2, 4, 4, 8}),
              .is_signed = pick({0, 1}) == 1};
    matrix.line_bytes = packed_bytes(matrix.length, matrix.bits);
    const auto fill_bytes = [&](std::vector<std::byte>& bytes, int64_t count) {
      bytes = std::vector<std::byte>(count);
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
      return bytes.data();
    };
    const auto fill_floats = [&](std::vector<float>& floats, int64_t count) {
      return (floats = RandomFloats(random, {count}).values).data();
    };
    matrix.codes = fill_bytes(codes, matrix.lines * matrix.line_bytes);
    matrix.scales = fill_floats(scales, matrix.lines * matrix.blocks());
    switch (pick({0, 1, 1, 2, 3, 4})) {
      case 0: matrix.zero = 1; break;
      case 1: matrix.packed_zeros = fill_bytes(zeros, matrix.lines * matrix.zero_bytes()); break;
      case 2: matrix.float_zeros = fill_floats(others, matrix.lines * matrix.blocks()); break;
      case 3:
        matrix.levels = fill_floats(others, 1 << matrix.bits);
        matrix.is_signed = false;
        matrix.is_high_first = matrix.bits == 4;
        break;
      default:
        groups.resize(matrix.length);
        for (int32_t& group : groups) group = static_cast<int32_t>(random() % matrix.blocks());
        matrix.groups = groups.data();
    }
  }

  BlockMatrix matrix;
  std::vector<std::byte> codes;
  std::vector<std::byte> zeros;
  std::vector<float> scales;
  std::vector<float> others;
  std::vector<int32_t> groups;
};

TEST(BlockMatrix, MultipliesAsItsDecodedWeightsDoAndEachRowAsIfAlone) {
  on_every_target([] {
    std::mt19937 random(1);
    for (int trial = 0; trial < 120; ++trial) {
      SCOPED_TRACE(trial);
      const RandomBlockMatrix weights(random);
      const int64_t depth = weights.matrix.length;
      const int64_t columns = weights.matrix.lines;
      constexpr int64_t rows = 8;
      const BlockProduct product{.allows_int8 = trial % 2 == 1};
      // Whole numbers, with the largest in each step, lose nothing as int8.
      std::vector<float> x(rows * depth);
      for (int64_t k = 0; k < rows * depth; ++k)
        x[k] = k % depth % 16 == 0 ? 127 : static_cast<int>(random() % 255) - 127;
      const RandomFloats residual(random, {rows, columns});
      const Epilogue epilogue{.shift = RandomFloats(random, {columns}).values, .low = 0};
      std::vector<float> decoded(columns * depth);
      decode_matrix(weights.matrix, decoded.data());
      std::vector<float> out(rows * columns);
      multiply_blocks(weights.matrix, product, {out.data(), x.data(), residual.values.data()}, rows, epilogue);
      for (int64_t place = 0; place < rows * columns; ++place) {
        double sum = epilogue.shift[place % columns] + residual.values[place];
        double size = 100;
        for (int64_t k = 0; k < depth; ++k) {
          const double term = double{x[place / columns * depth + k]} * decoded[place % columns * depth + k];
          sum += term;
          size += std::abs(term);
        }
        ASSERT_NEAR(out[place], std::max(sum, 0.0), 2e-6 * size);
      }
      std::vector<float> few((1 + trial / 2 % 4) * columns);
      multiply_blocks(weights.matrix, product, {few.data(), x.data(), residual.values.data()},
                      std::ssize(few) / columns, epilogue);
      ASSERT_TRUE(std::equal(few.begin(), few.end(), out.begin()));
    }
  });
}

}  // namespace
}  // namespace serrate::kernels
