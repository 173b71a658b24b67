#include "kernels/indexing/pad.h"

#include <gtest/gtest.h>

#include <vector>

#include "kernels/products/fourier.h"
#include "kernels/reductions/select.h"

namespace serrate::kernels {
namespace {

std::vector<int32_t> padded(const Dims& shape, const Dims& before, Border border) {
  const std::vector<int32_t> x = {1, 2, 3, 4, 5, 6};
  std::vector<int32_t> out(element_count(shape), -1);
  pad(contiguous(out.data(), DType::int32, shape), contiguous(x.data(), DType::int32, Dims{2, 3}), before, border,
      nullptr);
  return out;
}

TEST(Pad, ContinuesWhatIsLeftAfterCutting) {
  EXPECT_EQ(padded({1, 5}, {-1, -1}, Border::reflect), (std::vector{5, 6, 5, 6, 5}));
  EXPECT_EQ(padded({3, 3}, {1, 0}, Border::wrap), (std::vector{4, 5, 6, 1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(padded({2, 2}, {1, 1}, Border::edge), (std::vector{1, 1, 1, 1}));
  EXPECT_EQ(padded({1, 2}, {0, -9}, Border::constant), (std::vector{0, 0}));
}

TEST(Select, GivesThePositionsOfWhatIsNotZero) {
  const std::vector<float> x = {0, 2, 0, 0, 5, 6};
  const Dims shape = {3, 1, 2};
  std::vector<int64_t> out(9);
  unravel(contiguous(out.data(), DType::int64, Dims{3, 3}), find_nonzero(contiguous(x.data(), DType::float32, shape)),
          shape);
  EXPECT_EQ(out, (std::vector<int64_t>{0, 2, 2, 0, 0, 0, 1, 0, 1}));
}

TEST(Fourier, GathersAConstantInItsFirstBin) {
  for (const int64_t length : {1, 2, 7, 29}) {
    const std::vector<float> x(length, 1);
    std::vector<float> out(2 * length);
    fourier_transform(contiguous(out.data(), DType::float32, Dims{1, length, 1, 2}),
                      contiguous(x.data(), DType::float32, Dims{1, length, 1, 1}), {length});
    for (size_t k = 0; k < out.size(); ++k) EXPECT_NEAR(out[k], k == 0 ? length : 0, 1e-5);
  }
}

}  // namespace
}  // namespace serrate::kernels
