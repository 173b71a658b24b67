#include "kernels/indexing/indexed.h"

#include <gtest/gtest.h>

#include <numeric>

#include "kernels/products/linear_algebra.h"
#include "serrate/error.h"

namespace serrate::kernels {
namespace {

template <class T>
Strided block(const std::vector<T>& values, const Dims& shape) {
  return contiguous(values.data(), dtype_of<T>(), shape);
}

TEST(Selection, ReadsAndWritesAroundAnAxisThatLiesBetweenTheIndices) {
  std::vector<float> data(12);
  std::iota(data.begin(), data.end(), 0);
  const Dims shape = {2, 3, 2};
  const std::vector<int64_t> first = {1, -2};
  const std::vector<int32_t> last = {-1};
  const std::vector<AxisIndex> indices = {{0, block(first, {2})}, {2, block(last, {1})}};
  const Selection selection(shape, indices, {2});
  std::vector<float> taken(6);
  selection.take(block(taken, {2, 3}), block(data, shape), 0);
  EXPECT_EQ(taken, (std::vector<float>{7, 9, 11, 1, 3, 5}));

  const std::vector<float> values = {100, 200};
  std::vector<float> out(12);
  selection.put(block(out, shape), block(data, shape), block(values, {2, 1}), 0, Update::add);
  EXPECT_EQ(out, (std::vector<float>{0, 201, 2, 203, 4, 205, 6, 107, 8, 109, 10, 111}));
}

TEST(Selection, ChecksIndicesEvenIfTheyTouchNoElement) {
  const std::vector<int64_t> positions = {0, 2};
  const std::vector<AxisIndex> indices = {{0, block(positions, {2})}};
  EXPECT_THROW(Selection({2, 0}, indices, {2}), Error);
}

TEST(LinearAlgebra, FillsExactlyTheFactorsOfAWideMatrix) {
  const std::vector<double> x = {0, 3, 0, 4, 0, 0};
  std::vector<double> u(4);
  std::vector<double> s(2);
  std::vector<double> vt(9);
  svd(block(u, {2, 2}), block(s, {2}), block(vt, {3, 3}), block(x, {2, 3}));
  EXPECT_NEAR(s[0], 4, 1e-12);
  EXPECT_NEAR(s[1], 3, 1e-12);
  EXPECT_NEAR(std::abs(vt[8]), 1, 1e-12);
}

}  // namespace
}  // namespace serrate::kernels
