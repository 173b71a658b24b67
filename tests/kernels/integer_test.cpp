#include <algorithm>
#include <cmath>
#include <cstdint>

#include "every_target.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/products/integer_matmul.h"
#include "kernels/quantized/byte_table.h"
#include "kernels/quantized/integer_convolution.h"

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
  Convolution shape{pick({1, 2}), pick({1, 1, 9}), pick({0, 1, 3, 8}), pick({1, 2, 15, 40, 70})};
  if (random() % 3 == 0) shape = {shape.batch, pick({2, 17, 70}), 1, 1};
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
  RandomBytes zeros(random, weights.dtype, {random() % 2 == 0 ? filters : 1});
  if (random() % 2 == 0) std::ranges::fill(zeros.bits, weights.dtype == DType::uint8 ? 128 : 0);
  std::vector<double> expected(element_count(out_shape));
  const auto wide = [](const std::vector<double>& values) {
    return contiguous(values.data(), DType::float64, Dims{std::ssize(values)});
  };
  convolve(shape, wide(expected), wide(centred(x, zero)), wide(centred(weights, zeros)), {});

  const IntegerFilters prepared(shape, weights.block(), zeros.block(), pairs);
  std::vector<int32_t> sums(expected.size());
  IntegerLayerData data{contiguous(sums.data(), DType::int32, out_shape), x.block(), zero.block()};
  data.has_channels_last = false;
  prepared.convolve(shape, data);
  ASSERT_EQ(std::vector<double>(sums.begin(), sums.end()), expected);

  const RandomBytes bytes(random, any_type(), out_shape);
  const Quantization result{bytes.dtype, 1, RandomBytes(random, bytes.dtype, {})[0]};
  Epilogue epilogue{RandomFloats(random, {filters}).values};
  const int32_t bias = 1234;
  for (float& factor : epilogue.scale) epilogue.shift.push_back((factor /= 300) * bias);
  data.out = bytes.block();
  prepared.convolve(shape, data, {epilogue, std::array{result}, true});
  for (int64_t k = 0; k < std::ssize(sums); ++k) {
    const float steps = static_cast<float>(sums[k] + bias) * epilogue.scale[k / out_shape[2] % filters];
    ASSERT_EQ(bytes[k] - result.zero, result.steps_to(steps)) << "at " << k;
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

TEST(ByteTable, EachByteFindsItsEntry) {
  on_every_target([] {
    std::mt19937 random(0);
    const RandomBytes table(random, DType::uint8, {256});
    const RandomBytes x(random, DType::uint8, {3001});
    std::vector<uint8_t> out(x.bits.size());
    look_up_bytes(out.data(), x.bits.data(), std::ssize(out), std::span<const uint8_t, 256>(table.bits));
    for (int64_t k = 0; k < std::ssize(out); ++k) ASSERT_EQ(out[k], table[x[k]]);
  });
}

TEST(ByteArithmetic, IsWithinHalfAStepForAnyTypesAndBroadcasts) {
  using Function = ByteArithmetic::Function;
  on_every_target([] {
    std::mt19937 random(0);
    for (int round = 0; round < 48; ++round) {
      const auto any_type = [&] { return random() % 2 == 0 ? DType::int8 : DType::uint8; };
      const int64_t width = round % 4 < 2 ? 3 : 37;
      const RandomBytes a(random, any_type(), {20, width});
      const RandomBytes b(random, any_type(), round % 2 == 0 ? Dims{width} : Dims{20, 1});
      const RandomBytes out(random, any_type(), a.shape);
      const Function function = std::array{Function::add, Function::subtract, Function::multiply}[round % 3];
      const ByteArithmetic arithmetic{
          function, {{{a.dtype, 0.02F, 7}, {b.dtype, 0.03F, 90}}}, -2, 9, {out.dtype, 0.07F, 31}};
      arithmetic(out.block(), a.block(), b.block());
      for (int64_t k = 0; k < 20 * width; ++k) {
        const double x = (a[k] - 7) * 0.02;
        const double y = (b[round % 2 == 0 ? k % width : k / width] - 90) * 0.03;
        const double real = function == Function::add ? x + y : function == Function::subtract ? x - y : x * y;
        const double steps = std::clamp<double>(std::clamp(real, -2.0, 9.0) / 0.07, arithmetic.result.lowest(),
                                                arithmetic.result.highest());
        ASSERT_NEAR(out[k] - 31, steps, 0.501);
      }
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
