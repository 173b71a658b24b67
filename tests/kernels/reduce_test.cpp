#include "kernels/reductions/reduce.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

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
        EXPECT_EQ(reduce_matrix(reduction, values, shape, axis), expected);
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
  for (int64_t place = 0; place < 19; ++place) {
    std::vector<float> values(19, 1);
    values[place] = std::nanf("");
    EXPECT_TRUE(std::isnan(reduce_matrix(Reduction::min, values, {1, 19}, 1)[0]));
    EXPECT_TRUE(std::isnan(reduce_matrix(Reduction::max, values, {1, 19}, 1)[0]));
  }
}

}  // namespace
}  // namespace serrate::kernels
