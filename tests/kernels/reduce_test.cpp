#include "kernels/reductions/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <vector>

#include "every_target.h"
#include "kernels/reductions/lines.h"

namespace serrate::kernels {
namespace {

template <class T>
std::vector<T> reduce_matrix(Reduction reduction, const std::vector<T>& values, const Dims& shape, int axis) {
  Dims kept = shape;
  kept[axis] = 1;
  std::vector<T> results(element_count(kept));
  reduce(reduction, contiguous(results.data(), dtype_of<T>(), kept), contiguous(values.data(), dtype_of<T>(), shape));
  return results;
}

int32_t combine_slowly(Reduction reduction, int32_t a, int32_t b) {
  switch (reduction) {
    case Reduction::product: return static_cast<int32_t>(int64_t{a} * b);
    case Reduction::min: return std::min(a, b);
    case Reduction::max: return std::max(a, b);
    default: return a + b;
  }
}

TEST(Reduce, IntegersEqualAPlainLoopAlongAndAcrossMemory) {
  std::mt19937 random(0);
  for (const Dims& shape : {Dims{3, 5}, Dims{130, 1100}, Dims{2, 140000}}) {
    std::vector<int32_t> values(element_count(shape));
    for (int32_t& value : values) value = static_cast<int32_t>(random() % 1000) * 2 - 1001;
    for (const auto reduction : {Reduction::sum, Reduction::mean, Reduction::product, Reduction::min, Reduction::max}) {
      for (const int axis : {0, 1}) {
        const Dims strides = contiguous_strides(shape);
        std::vector<int32_t> expected;
        for (int64_t kept = 0; kept < shape[1 - axis]; ++kept) {
          const int32_t* run = &values[kept * strides[1 - axis]];
          int32_t total = run[0];
          for (int64_t i = 1; i < shape[axis]; ++i) total = combine_slowly(reduction, total, run[i * strides[axis]]);
          expected.push_back(reduction == Reduction::mean ? total / static_cast<int32_t>(shape[axis]) : total);
        }
        on_every_target([&] { EXPECT_EQ(reduce_matrix(reduction, values, shape, axis), expected); });
      }
    }
  }
}

TEST(Reduce, NothingGivesTheIdentity) {
  const Dims empty{1, 0};
  EXPECT_EQ(reduce_matrix<float>(Reduction::product, {}, empty, 1)[0], 1);
  EXPECT_EQ(reduce_matrix<float>(Reduction::max, {}, empty, 1)[0], -std::numeric_limits<float>::infinity());
  EXPECT_TRUE(std::isnan(reduce_matrix<float>(Reduction::mean, {}, empty, 1)[0]));
  EXPECT_EQ(reduce_matrix<int16_t>(Reduction::mean, {}, empty, 1)[0], 0);
  EXPECT_EQ(reduce_matrix<int16_t>(Reduction::max, {}, empty, 1)[0], -32768);
  EXPECT_EQ(reduce_matrix<uint8_t>(Reduction::min, {}, empty, 1)[0], 255);
}

TEST(Reduce, MinAndMaxPropagateNaNFromAnyPlace) {
  on_every_target([] {
    for (int64_t place = 0; place < 19; ++place) {
      std::vector<float> values(38, 1);
      values[place] = std::nanf("");
      for (const Reduction reduction : {Reduction::min, Reduction::max}) {
        EXPECT_TRUE(std::isnan(reduce_matrix(reduction, values, {2, 19}, 1)[0]));
        EXPECT_TRUE(std::isnan(reduce_matrix(reduction, values, {2, 19}, 0)[place]));
      }
    }
  });
}

TEST(Reduce, SumsOfFloatsEqualAPlainLoopAlongAndAcrossMemory) {
  std::mt19937 random(0);
  for (const Dims& shape : {Dims{37, 5}, Dims{19, 31}, Dims{9, 1100}}) {
    const RandomFloats x(random, shape);
    for (const int axis : {0, 1}) {
      std::vector<double> expected(shape[1 - axis]);
      for (size_t k = 0; k < x.values.size(); ++k) expected[axis == 0 ? k % shape[1] : k / shape[1]] += x.values[k];
      on_every_target([&] {
        const std::vector<float> sums = reduce_matrix(Reduction::sum, x.values, shape, axis);
        for (size_t k = 0; k < sums.size(); ++k) ASSERT_NEAR(sums[k], expected[k], 2e-5);
      });
    }
  }
}

TEST(Sort, EqualsAStableSort) {
  std::mt19937 random(0);
  for (const int64_t length : {5, 3000}) {
    RandomFloats x(random, {1, length, 1});
    for (float& value : x.values) value = std::round(value * 20);
    std::vector<int64_t> expected(length);
    std::iota(expected.begin(), expected.end(), 0);
    std::stable_sort(expected.begin(), expected.end(), [&](int64_t a, int64_t b) { return x.values[a] < x.values[b]; });
    on_every_target([&] {
      std::vector<int64_t> got(length);
      const Blocks positions = middle_lines(contiguous(got.data(), DType::int64, x.shape));
      sort(nullptr, &positions, middle_lines(x.block()), false);
      EXPECT_EQ(got, expected);
    });
  }
}

}  // namespace
}  // namespace serrate::kernels
