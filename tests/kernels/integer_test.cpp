#include <cmath>
#include <cstdint>

#include "every_target.h"
#include "kernels/convolution/integer_convolution.h"
#include "kernels/elementwise/quantize.h"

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
  const PackedIntegers packed(b.block(), b_zeros.block(), kernel);
  std::vector<int32_t> exact(rows * columns);
  std::vector<float> scaled(exact.size());
  packed.multiply(reinterpret_cast<std::byte*>(exact.data()), a.block(), a_zeros.block());
  packed.multiply(reinterpret_cast<std::byte*>(scaled.data()), a.block(), a_zeros.block(),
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

TEST(PackedIntegers, ProductsAreExactWithAndWithoutVnni) {
  on_every_target([] {
    for (const bool pairs : {false, true}) {
      for (const Dims& sizes : {Dims{1, 1, 1}, Dims{7, 64, 65}, Dims{14, 35, 19}}) {
        expect_exact_product(integer_kernel(pairs), DType::uint8, DType::int8, sizes);
        expect_exact_product(integer_kernel(pairs), DType::int8, DType::uint8, sizes);
      }
    }
  });
}

TEST(IntegerFilters, PaddingCountsAsZero) {
  std::mt19937 random(0);
  constexpr int64_t length = 100;
  Convolution shape{.groups = 2};
  shape.axes[2] = {.in = length, .out = length, .taps = 2, .dilation = 3, .before = 1};
  const RandomBytes x(random, DType::int8, {1, 2, length});
  const RandomBytes weights(random, DType::uint8, {2, 1, 2});
  const RandomBytes zero(random, DType::int8, {});
  const RandomBytes zeros(random, DType::uint8, {2});
  std::vector<int32_t> out(2 * length);
  IntegerFilters(shape, weights.block(), zeros.block())
      .convolve(shape, contiguous(out.data(), DType::int32, x.shape), x.block(), zero.block());
  for (int64_t place = 0; place < 2 * length; ++place) {
    const int64_t group = place / length;
    const int before = place % length >= 1 ? x[place - 1] - zero[0] : 0;
    const int after = place % length + 2 < length ? x[place + 2] - zero[0] : 0;
    ASSERT_EQ(out[place],
              before * (weights[2 * group] - zeros[group]) + after * (weights[2 * group + 1] - zeros[group]));
  }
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
