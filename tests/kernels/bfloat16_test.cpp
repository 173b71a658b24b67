#include <array>
#include <bit>
#include <cmath>
#include <thread>

#include "base/parallel.h"
#include "every_target.h"
#include "kernels/bfloat16/filters.h"
#include "kernels/products/linear.h"
#include "kernels/sequences/attention.h"

namespace serrate::kernels {
namespace {

TEST(BFloat16Rounding, GoesToTheNearestAndKeepsNan) {
  // Every upper half, with the lower halves on either side of a tie.
  std::vector<float> x;
  for (uint32_t upper = 0; upper <= 0xffff; ++upper) {
    for (const uint32_t lower : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff})
      x.push_back(std::bit_cast<float>(upper << 16 | lower));
  }
  x.pop_back();
  on_every_target([&] {
    std::vector<BFloat16> got(x.size() + 1, BFloat16(1));
    round_rows(got.data(), std::ssize(got), {x.data(), 0, 1, std::ssize(x)});
    EXPECT_EQ(got.back().bits, 0);
    for (size_t k = 0; k < x.size(); ++k) {
      const float normal = std::fpclassify(x[k]) == FP_SUBNORMAL ? std::copysign(0.0F, x[k]) : x[k];
      const bool is_right =
          std::isnan(x[k]) ? std::isnan(static_cast<float>(got[k])) : got[k].bits == BFloat16(normal).bits;
      ASSERT_TRUE(is_right) << "at " << std::hex << std::bit_cast<uint32_t>(x[k]);
    }
  });
}

TEST(BFloat16Attention, IsNearFloat32OnEveryTarget) {
  std::mt19937 random(0);
  const RandomFloats queries(random, {1, 69, 2, 20});
  const RandomFloats keys(random, {1, 151, 2, 20});
  const RandomFloats values(random, {1, 151, 2, 70});
  const RandomFloats mask(random, {1, 1, 151, 69});
  const std::array edits = {ScoreEdit{.kind = ScoreEdit::Kind::add, .mask = mask.block()}};
  const auto attend = [&](size_t edit_count, bool rounds) {
    RandomFloats out(random, {1, 69, 2, 70});
    attention(out.block(), queries.block(), keys.block(), values.block(),
              {.scale = 0.2F, .edits = std::span(edits).first(edit_count), .rounds_factors = rounds});
    return out.values;
  };
  on_every_target([&] {
    for (const size_t edit_count : {0, 1}) {
      const std::vector<float> expected = attend(edit_count, false);
      const std::vector<float> got = attend(edit_count, true);
      EXPECT_NE(got, expected);
      for (size_t k = 0; k < got.size(); ++k) ASSERT_NEAR(got[k], expected[k], 0.02) << "at " << k;
    }
  });
}

TEST(PairProduct, EveryTargetGivesTheBitsOfTheInstruction) {
  std::mt19937 random(0);
  constexpr int64_t pairs = 9;
  // So small a scale leads to subnormal products and sums.
  for (const float scale : {1.0F, 1e-19F}) {
    std::vector<BFloat16> numbers;
    const RandomFloats normal(random, {2 * pairs * 90});
    for (const float value : normal.values) numbers.emplace_back(value * scale);
    const auto flushed = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? 0 : x; };
    for (int64_t rows = 1; rows <= 26; ++rows) {
      for (int64_t columns = 16; columns <= 64; columns += 16) {
        const BFloat16* a = &numbers[2 * pairs * 64];
        std::vector<float> expected(rows * columns);
        for (int64_t place = 0; place < rows * columns; ++place) {
          for (int64_t step = 0; step < 4 * pairs; ++step) {
            const int64_t k = step % (2 * pairs) ^ 1;
            const auto weight = static_cast<float>(numbers[(k / 2 * columns + place % columns) * 2 + k % 2]);
            const auto factor = static_cast<float>(a[place / columns * 2 * pairs + k]);
            expected[place] = flushed(std::fma(factor, weight, expected[place]));
          }
        }
        on_every_target([&] {
          std::vector<float> sums(expected.size(), NAN);
          for (const bool adds : {false, true}) {
            pair_kernel()({rows, columns, pairs, a, 2 * pairs, 2, numbers.data(), sums.data(), adds});
          }
          ASSERT_EQ(sums, expected) << rows << " by " << columns;
        });
      }
    }
  }
}

/// With our own tile, and with oneDNN, which multiplies for AMX and can stand in for that with any AVX-512.
class BFloat16Layers : public testing::TestWithParam<BFloat16Products> {
 protected:
  void SetUp() override {
    if (GetParam() == BFloat16Products::matrices && (hwy::SupportedTargets() & HWY_AVX3) == 0) {
      GTEST_SKIP() << "oneDNN's bfloat16 needs AVX-512";
    }
  }

  static std::vector<float> rounded(std::vector<float> values) {
    for (float& value : values) value = static_cast<float>(BFloat16(value));
    return values;
  }

  std::mt19937 random{0};
};

TEST_P(BFloat16Layers, EqualsFloat32OnRoundedFactors) {
  on_every_target([&] {
    for (const Dims& sizes : {Dims{1, 1, 1}, {7, 5, 17}, {13, 1201, 70}, {3, 10, 1000}, {43, 33, 384}, {800, 4, 8}}) {
      const int64_t rows = sizes[0];
      const RandomFloats x(random, {rows, sizes[1]});
      RandomFloats weights(random, {sizes[1], sizes[2]});
      const RandomFloats bias(random, {sizes[2]});
      const RandomFloats residual(random, {rows, sizes[2]});
      const BFloat16Matrix prepared(weights.block(), GetParam());
      weights.values = rounded(weights.values);
      for (const int parts : {0, 1, 2, 3}) {
        Epilogue epilogue;
        if (parts % 2 == 1) epilogue.shift = bias.values;
        if (parts == 3) epilogue.low = 0;
        const float* added = parts >= 2 ? residual.values.data() : nullptr;
        std::vector<float> got(residual.values.size(), NAN);
        std::vector<float> expected(got.size());
        prepared.multiply({got.data(), x.values.data(), added}, rows, epilogue);
        PreparedMatrix(weights.block()).multiply({expected.data(), rounded(x.values).data(), added}, rows, epilogue);
        for (size_t k = 0; k < got.size(); ++k) ASSERT_NEAR(got[k], expected[k], 2e-4) << "at " << k;
      }
    }
  });
}

TEST_P(BFloat16Layers, ARowDoesNotDependOnThoseThatComeWithIt) {
  // With AMX, oneDNN may choose the order of the sums by the number of rows.
  const float tolerance = GetParam() == BFloat16Products::matrices ? 2e-4F : 0;
  constexpr int64_t rows = 379;
  constexpr int64_t columns = 70;
  for (const int64_t depth : {33, 1100}) {
    RandomFloats x(random, {rows, depth});
    for (int64_t row = 1; row < rows; row += 2) x.values[row * depth] = NAN;
    const BFloat16Matrix prepared(RandomFloats(random, {depth, columns}).block(), GetParam());
    std::vector<float> together(rows * columns);
    prepared.multiply({together.data(), x.values.data()}, rows, {.low = 0});
    for (int64_t row = 0; row < rows; row += 5) {
      std::vector<float> alone(columns);
      prepared.multiply({alone.data(), &x.values[row * depth]}, 1, {.low = 0});
      for (int64_t column = 0; column < columns; ++column) {
        const float value = together[row * columns + column];
        ASSERT_TRUE(row % 2 == 1 ? std::isnan(value) : std::abs(value - alone[column]) <= tolerance)
            << "in row " << row;
      }
    }
  }
}

TEST_P(BFloat16Layers, ThreadsShareItFromTheFirstCall) {
  constexpr int64_t rows = 90;
  const RandomFloats x(random, {rows, 100});
  const BFloat16Matrix prepared(RandomFloats(random, {100, 130}).block(), GetParam());
  std::vector<std::vector<float>> results(4, std::vector<float>(rows * 130));
  std::vector<std::thread> threads;
  for (int index = 0; index < std::ssize(results); ++index) {
    threads.emplace_back([&, index] {
      const ThreadScope scope(index + 1);
      prepared.multiply({results[index].data(), x.values.data()}, rows, {});
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (const std::vector<float>& result : results) {
    for (size_t k = 0; k < result.size(); ++k) ASSERT_NEAR(result[k], results[0][k], 1e-4);
  }
}

TEST_P(BFloat16Layers, ConvolutionsAreExactOnSmallWholeNumbers) {
  const auto whole = [&](int64_t count) {
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(random() % 7) - 3;
    return values;
  };
  const auto channels_last = [](const std::vector<float>& values, int64_t places) {
    std::vector<float> moved(values.size());
    const int64_t channels = std::ssize(values) / places;
    for (int64_t k = 0; k < std::ssize(values); ++k) moved[k % places * channels + k / places] = values[k];
    return moved;
  };
  const ConvolutionAxis dense{7, 7, 3, 1, 1, 1};
  const ConvolutionAxis down{9, 5, 3, 2, 1, 1};
  const ConvolutionAxis up{4, 9, 3, 2, 1, 0};
  for (const Convolution& shape : {Convolution{1, 1, 10, 19, {dense, dense, dense}},
                                   {1, 1, 18, 70, {{{}, dense, dense}}},
                                   {1, 2, 10, 13, {{{}, down, dense}}},
                                   {1, 2, 8, 17, {{{}, up, up}}, true}}) {
    const int64_t outputs = shape.groups * shape.out_channels;
    const std::vector<float> x = whole(shape.in_places() * shape.groups * shape.in_channels);
    std::vector<float> weights = whole(outputs * shape.in_channels * shape.taps());
    const Epilogue epilogue{std::vector(outputs, 1.0F), whole(outputs)};
    std::vector<float> expected(shape.out_places() * outputs);
    const auto block = [](const std::vector<float>& values) {
      return contiguous(values.data(), DType::float32, Dims{std::ssize(values)});
    };
    convolve(shape, block(expected), block(x), block(weights), block(epilogue.shift));
    expected = channels_last(expected, shape.out_places());
    const std::vector<float> wide = channels_last(x, shape.in_places());
    const std::vector<BFloat16> narrow(wide.begin(), wide.end());
    on_every_target([&] {
      const BFloat16Filters filters(shape, Bytes(Bytes(), block(weights).data), GetParam());
      std::vector<float> got(expected.size());
      filters.convolve(shape, {got.data(), narrow.data()}, epilogue);
      ASSERT_EQ(got, expected);
      std::vector<BFloat16> halves(expected.size());
      filters.convolve(shape, {halves.data(), wide.data()}, epilogue);
      for (size_t k = 0; k < got.size(); ++k) ASSERT_EQ(halves[k].bits, BFloat16(expected[k]).bits) << "at " << k;
    });
  }
}

INSTANTIATE_TEST_SUITE_P(, BFloat16Layers, testing::Values(BFloat16Products::vectors, BFloat16Products::matrices));

}  // namespace
}  // namespace serrate::kernels
