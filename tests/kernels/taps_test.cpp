#include "kernels/images/taps.h"

#include <cmath>
#include <limits>

#include "base/function_ref.h"
#include "every_target.h"
#include "kernels/images/sampling.h"

namespace serrate::kernels {
namespace {

Taps random_taps(std::mt19937& random, size_t axis, int64_t from, int64_t to, Combine combine) {
  Taps taps{.axis = axis, .step = 1 + static_cast<int64_t>(random() % 2), .weight_stride = to};
  for (int64_t place = 0; place < to; ++place) {
    taps.first.push_back(place * from / to);
    const int64_t room = (from - 1 - taps.first.back()) / taps.step + 1;
    taps.count.push_back(combine == Combine::pick ? 1 : std::min<int64_t>(room, random() % 4));
  }
  for (int64_t k = 0; k < 3 * to; ++k) taps.weights.push_back(static_cast<double>(random() % 9) / 8);
  return taps;
}

/// The float64 kernel is plain loops.
void expect_as_in_float64(const std::vector<float>& got, const RandomFloats& x, const Dims& shape,
                          FunctionRef<void(const Strided&, const Strided&)> kernel) {
  const std::vector<double> wide(x.values.begin(), x.values.end());
  std::vector<double> expected(got.size());
  kernel(contiguous(expected.data(), DType::float64, shape), contiguous(wide.data(), DType::float64, x.shape));
  for (size_t k = 0; k < got.size(); ++k) {
    if (got[k] != expected[k] && !(std::isnan(got[k]) && std::isnan(expected[k]))) {
      ASSERT_NEAR(got[k], expected[k], 1e-3) << "at " << k;
    }
  }
}

TEST(Taps, VectorsEqualPlainLoopsOnAnyAxes) {
  on_every_target([] {
    std::mt19937 random(0);
    for (int turn = 0; turn < 60; ++turn) {
      const auto combine = static_cast<Combine>(turn % 3);
      const auto length = [&] { return static_cast<int64_t>(1 + random() % (random() % 2 == 0 ? 5 : 70)); };
      const RandomFloats x(random, {length(), length(), length()});
      Dims shape = x.shape;
      std::vector<Taps> taps;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (random() % 3 != 0)
          taps.push_back(random_taps(random, axis, x.shape[axis], shape[axis] = length(), combine));
      }
      const auto kernel = [&](const Strided& out, const Strided& in) { combine_taps(combine, out, in, taps); };
      std::vector<float> got(element_count(shape));
      kernel(contiguous(got.data(), DType::float32, shape), x.block());
      expect_as_in_float64(got, x, shape, kernel);
    }
  });
}

void expect_samples_as_in_float64(const Dims& image, const Dims& places) {
  std::mt19937 random(1);
  RandomFloats x(random, image);
  RandomFloats grid(random, places);
  x.values[0] = grid.values[0] = std::numeric_limits<float>::infinity();
  grid.values[4] = -0x1p70F;
  grid.values[8] = NAN;
  Dims shape = image;
  std::copy(places.begin() + 1, places.end() - 1, shape.begin() + 2);
  for (int choice = 0; choice < 18; ++choice) {
    SCOPED_TRACE(choice);
    const GridSampling how{static_cast<GridSampling::Mode>(choice % 3),
                           static_cast<GridSampling::Outside>(choice / 3 % 3), choice >= 9};
    const auto kernel = [&](const Strided& out, const Strided& in) { sample_grid(how, out, in, grid.block()); };
    std::vector<float> got(element_count(shape));
    kernel(contiguous(got.data(), DType::float32, shape), x.block());
    expect_as_in_float64(got, x, shape, kernel);
  }
}

TEST(Sampling, ReadsNothingOutsideTheImage) {
  on_every_target([] {
    expect_samples_as_in_float64({2, 5, 3, 1, 4}, {2, 4, 5, 6, 3});
    expect_samples_as_in_float64({2, 1, 6, 7}, {2, 17, 19, 2});
  });
}

TEST(Sampling, RegionsMayLeaveTheImage) {
  std::mt19937 random(2);
  const RandomFloats x(random, {1, 5, 4, 6});
  const std::vector<float> corners = {-3, -2, 9, 7, 5, 3, 1, 0, -0x1p40F, -0x1p40F, 0x1p40F, 0x1p40F};
  const std::vector<int64_t> images(3);
  const Dims shape = {3, 5, 2, 3};
  const auto kernel = [&](const Strided& out, const Strided& in) {
    align_regions({}, out, in, contiguous(corners.data(), DType::float32, Dims{3, 4}),
                  contiguous(images.data(), DType::int64, Dims{3}));
  };
  std::vector<float> got(element_count(shape));
  kernel(contiguous(got.data(), DType::float32, shape), x.block());
  expect_as_in_float64(got, x, shape, kernel);
}

}  // namespace
}  // namespace serrate::kernels
