// The kernels whose loads overlap or are masked at the ends of rows, on buffers without a spare byte.

#include <algorithm>
#include <numeric>

#include "every_target.h"
#include "kernels/copy.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/products/double_product.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/reduce.h"

namespace serrate::kernels {
namespace {

template <class T>
std::vector<T> small_numbers(int64_t count) {
  std::mt19937 random(count);
  std::vector<T> values(count);
  for (T& value : values) value = static_cast<T>(static_cast<int>(random() % 200) - 100);
  return values;
}

template <class T>
void check_rows() {
  for (int64_t length = 1; length < 1200; length += 1 + length / 40 * 100) {
    std::vector<T> row = small_numbers<T>(length);
    const Strided block = contiguous(row.data(), dtype_of<T>(), Dims{length});
    int64_t position = 0;
    position_of_extreme(&position, block.data, block.dtype, 1, length, true);
    EXPECT_EQ(position, std::max_element(row.begin(), row.end()) - row.begin());
    T result = 0;
    reduce(Reduction::min, contiguous(&result, block.dtype, Dims{1}), block);
    EXPECT_EQ(result, *std::min_element(row.begin(), row.end()));
    reduce(Reduction::sum, contiguous(&result, block.dtype, Dims{1}), block);
    EXPECT_EQ(result, std::accumulate(row.begin(), row.end(), T{0}));
    const T last = row.back();
    binary(Binary::add, block, block, block);
    EXPECT_EQ(row.back(), 2 * last);
  }
}

TEST(DenseKernels, RowsOfAnyLengthEqualPlainLoops) {
  on_every_target([] {
    check_rows<int32_t>();
    check_rows<int64_t>();
    check_rows<float>();
    check_rows<double>();
  });
}

template <class T>
void check_transposition(int64_t rows, int64_t columns) {
  std::vector<T> values = small_numbers<T>(rows * columns);
  std::vector<T> turned(values.size());
  Strided source = contiguous(values.data(), dtype_of<T>(), Dims{columns, rows});
  source.strides = {1, columns};
  copy(contiguous(turned.data(), source.dtype, source.shape), source);
  for (int64_t k = 0; k < rows * columns; ++k) ASSERT_EQ(turned[k], values[k % rows * columns + k / rows]);
}

TEST(DenseKernels, TranspositionsStayInsideTheirMatrices) {
  for (const int64_t rows : {4, 9, 131}) {
    check_transposition<float>(rows, 135);
    check_transposition<double>(rows, 7);
  }
}

TEST(DenseKernels, ProductsOfDoublesEqualAPlainLoop) {
  constexpr int64_t rows = 7;
  constexpr int64_t depth = 130;
  constexpr int64_t columns = 35;
  const std::vector<double> a = small_numbers<double>(rows * depth);
  const std::vector<double> b = small_numbers<double>(depth * columns);
  std::vector<double> expected(rows * columns);
  for (int64_t k = 0; k < rows * columns * depth; ++k) {
    expected[k / depth] += a[k / depth / columns * depth + k % depth] * b[k % depth * columns + k / depth % columns];
  }
  on_every_target([&] {
    std::vector<double> product(expected.size(), 1);
    multiply_doubles(product.data(), a.data(), b.data(), rows, depth, columns);
    EXPECT_EQ(product, expected);
  });
}

}  // namespace
}  // namespace serrate::kernels
