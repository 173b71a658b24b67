#include <bit>
#include <cmath>
#include <thread>

#include "base/parallel.h"
#include "every_target.h"
#include "kernels/products/bfloat16_linear.h"
#include "kernels/products/bfloat16_runs.h"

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
    round_rows(got.data(), std::ssize(got), x.data(), 1, std::ssize(x));
    EXPECT_EQ(got.back().bits, 0);
    for (size_t k = 0; k < x.size(); ++k) {
      const bool is_right =
          std::isnan(x[k]) ? std::isnan(static_cast<float>(got[k])) : got[k].bits == BFloat16(x[k]).bits;
      ASSERT_TRUE(is_right) << "at " << std::hex << std::bit_cast<uint32_t>(x[k]);
    }
  });
}

class BFloat16Linear : public testing::Test {
 protected:
  void SetUp() override {
    if (bfloat16_products() == BFloat16Products::missing) GTEST_SKIP() << "bfloat16 products need AVX-512";
  }

  static std::vector<float> rounded(std::vector<float> values) {
    for (float& value : values) value = static_cast<float>(BFloat16(value));
    return values;
  }

  std::mt19937 random{0};
};

TEST_F(BFloat16Linear, EqualsFloat32OnRoundedFactors) {
  on_every_target([&] {
    for (const Dims& sizes : {Dims{1, 1, 1}, {7, 5, 17}, {13, 601, 70}, {3, 10, 1000}, {43, 33, 384}, {800, 4, 8}}) {
      const int64_t rows = sizes[0];
      const RandomFloats x(random, {rows, sizes[1]});
      RandomFloats weights(random, {sizes[1], sizes[2]});
      const RandomFloats bias(random, {sizes[2]});
      const RandomFloats residual(random, {rows, sizes[2]});
      const PreparedMatrix prepared(weights.block(), DType::bfloat16);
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

TEST_F(BFloat16Linear, ARowDoesNotDependOnThoseThatComeWithIt) {
  // With AMX, oneDNN may choose the order of the sums by the number of rows.
  const float tolerance = bfloat16_products() == BFloat16Products::native ? 2e-4F : 0;
  constexpr int64_t rows = 379;
  constexpr int64_t columns = 70;
  for (const int64_t depth : {33, 1100}) {
    RandomFloats x(random, {rows, depth});
    for (int64_t row = 1; row < rows; row += 2) x.values[row * depth] = NAN;
    const PreparedMatrix prepared(RandomFloats(random, {depth, columns}).block(), DType::bfloat16);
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

TEST_F(BFloat16Linear, ThreadsShareItFromTheFirstCall) {
  constexpr int64_t rows = 90;
  const RandomFloats x(random, {rows, 100});
  const PreparedMatrix prepared(RandomFloats(random, {100, 130}).block(), DType::bfloat16);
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

}  // namespace
}  // namespace serrate::kernels
