#include <algorithm>
#include <cmath>
#include <cstdint>

#include "every_target.h"
#include "kernels/convolution/integer_convolution.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/products/integer_matmul.h"

namespace serrate::kernels {
namespace {

/// Random int8 or uint8, half of them extremes.
struct RandomBytes {
  RandomBytes(std::mt19937& random, DType type, const Dims& lengths)
      : dtype(type), shape(lengths), bits(element_count(lengths)) {
    const std::array<uint8_t, 4> extremes = {0, 127, 128, 255};
    for (uint8_t& byte : bits) byte = random() % 2 == 0 ? extremes[random() % 4] : static_cast<uint8_t>(random());
  }
  Strided block() const { return contiguous(bits.data(), dtype, shape); }
  int operator[](int64_t place) const {
    return dtype == DType::int8 && bits[place] > 127 ? bits[place] - 256 : bits[place];
  }

  DType dtype;
  Dims shape;
  std::vector<uint8_t> bits;
};

void expect_exact_product(const IntegerKernel& kernel, DType left, DType right, const Dims& sizes) {
  const auto [rows, depth, columns] = std::tuple(sizes[0], sizes[1], sizes[2]);
  std::mt19937 random(0);
  const RandomBytes a(random, left, {rows, depth});
  const RandomBytes b(random, right, {depth, columns});
  const RandomBytes a_zeros(random, left, {rows, 1});
  const RandomBytes b_zeros(random, right, {columns});
  const RandomFloats scales(random, {columns});
  const PreparedIntegers prepared(b.block(), b_zeros.block(), kernel);
  std::vector<int32_t> exact(rows * columns);
  std::vector<float> scaled(exact.size());
  prepared.multiply(reinterpret_cast<std::byte*>(exact.data()), a.block(), a_zeros.block());
  prepared.multiply(reinterpret_cast<std::byte*>(scaled.data()), a.block(), a_zeros.block(),
                    {0.5F, scales.values.data()});
  for (int64_t place = 0; place < rows * columns; ++place) {
    const int64_t row = place / columns;
    const int64_t column = place % columns;
    int sum = 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += (a[row * depth + k] - a_zeros[row]) * (b[k * columns + column] - b_zeros[column]);
    ASSERT_EQ(exact[place], sum);
    ASSERT_EQ(scaled[place], static_cast<float>(sum) * (0.5F * scales.values[column]));
  }
}

TEST(PreparedIntegers, ProductsAreExactWithAndWithoutVnni) {
  on_every_target([] {
    for (const bool pairs : {false, true}) {
      for (const Dims& sizes : {Dims{1, 1, 1}, Dims{7, 64, 65}, Dims{14, 35, 19}}) {
        expect_exact_product(integer_kernel(pairs), DType::uint8, DType::int8, sizes);
        expect_exact_product(integer_kernel(pairs), DType::int8, DType::uint8, sizes);
      }
    }
  });
}

Convolution random_convolution(std::mt19937& random) {
  const auto pick = [&](std::initializer_list<int64_t> choices) { return choices.begin()[random() % choices.size()]; };
  Convolution shape{pick({1, 2}), pick({1, 1, 9}), pick({0, 1, 3, 9}), pick({1, 2, 7, 15})};
  for (size_t index = random() % 3; index < 3; ++index) {
    ConvolutionAxis& axis = shape.axes[index];
    axis = {pick({1, 2, 5, index == 2 ? 70 : 3}),
            1,
            pick({1, 1, 2, 3}),
            pick({1, 1, 2, 3}),
            pick({1, 2, 9}),
            pick({0, 0, 1, 4})};
    axis.out = std::max<int64_t>(axis.in / axis.stride + pick({-1, 0, 0, 1}), 1);
  }
  return shape;
}

/// The bytes less their zero points, of which there is one for each index of the first axis, or one for all.
std::vector<double> centred(const RandomBytes& bytes, const RandomBytes& zeros) {
  std::vector<double> values(bytes.bits.size());
  for (size_t k = 0; k < values.size(); ++k) values[k] = bytes[k] - zeros[k * zeros.bits.size() / values.size()];
  return values;
}

void expect_exact_convolution(std::mt19937& random, bool pairs) {
  const Convolution shape = random_convolution(random);
  const int64_t filters = shape.groups * shape.out_channels;
  const Dims out_shape = {shape.batch, filters, shape.out_places()};
  const auto any_type = [&] { return random() % 2 == 0 ? DType::int8 : DType::uint8; };
  const RandomBytes x(random, any_type(), {shape.batch, shape.groups * shape.in_channels, shape.in_places()});
  const RandomBytes weights(random, any_type(), {filters, shape.in_channels, shape.taps()});
  const RandomBytes zero(random, x.dtype, {});
  const RandomBytes zeros(random, weights.dtype, {random() % 2 == 0 ? filters : 1});
  std::vector<double> expected(element_count(out_shape));
  const auto wide = [](const std::vector<double>& values) {
    return contiguous(values.data(), DType::float64, Dims{std::ssize(values)});
  };
  convolve(shape, wide(expected), wide(centred(x, zero)), wide(centred(weights, zeros)), {});

  const IntegerFilters prepared(shape, weights.block(), zeros.block(), pairs);
  std::vector<int32_t> sums(expected.size());
  prepared.convolve(shape, contiguous(sums.data(), DType::int32, out_shape), x.block(), zero.block());
  ASSERT_EQ(std::vector<double>(sums.begin(), sums.end()), expected);

  const RandomBytes bytes(random, any_type(), out_shape);
  const RandomBytes out_zero(random, bytes.dtype, {});
  RandomFloats factors(random, {filters});
  for (float& factor : factors.values) factor /= 300;
  const int32_t bias = 1234;
  prepared.convolve(shape, bytes.block(), x.block(), zero.block(),
                    {contiguous(&bias, DType::int32, Dims{}), factors.block(), out_zero.block()});
  const float lowest = bytes.dtype == DType::int8 ? -128 : 0;
  for (int64_t k = 0; k < std::ssize(sums); ++k) {
    const float whole = std::rint(static_cast<float>(sums[k] + bias) * factors.values[k / out_shape[2] % filters]);
    ASSERT_EQ(bytes[k], std::clamp(whole + static_cast<float>(out_zero[0]), lowest, lowest + 255)) << "at " << k;
  }
}

TEST(IntegerFilters, EqualFloat64WithAndWithoutVnni) {
  on_every_target([] {
    std::mt19937 random(0);
    for (int round = 0; round < 120; ++round) {
      SCOPED_TRACE(round);
      expect_exact_convolution(random, round % 2 == 0);
    }
  });
}

TEST(Quantize, AFittedRangeHoldsEveryValueToHalfAStep) {
  on_every_target([] {
    std::mt19937 random(0);
    for (const int64_t length : {1, 17, 150}) {
      const RandomFloats x(random, {length});
      const RandomFloats back(random, {length});
      const RandomFloats scale(random, {});
      const RandomBytes zero(random, DType::uint8, {});
      const RandomBytes bytes(random, DType::uint8, {length});
      fit_quantization(scale.block(), zero.block(), x.block());
      quantize(bytes.block(), x.block(), scale.block(), zero.block(), DType::float32);
      dequantize(back.block(), bytes.block(), scale.block(), zero.block());
      for (int64_t k = 0; k < length; ++k) ASSERT_NEAR(back.values[k], x.values[k], scale.values[0] * 0.501F);
    }
  });
}

}  // namespace
}  // namespace serrate::kernels
