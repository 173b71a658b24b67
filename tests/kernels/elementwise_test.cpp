// Float32 and float64 on every instruction set, against the standard library.

#include "kernels/elementwise/elementwise.h"

#include <array>
#include <cmath>
#include <functional>
#include <limits>

#include "every_target.h"
#include "kernels/elementwise/activations.h"

namespace serrate::kernels {
namespace {

template <class T>
std::vector<T> awkward_numbers() {
  constexpr T infinity = std::numeric_limits<T>::infinity();
  return {0,     -0.0, 0.5, -0.5,       1.5,    -2.5,     0.25,      1,   -1,   3,
          -7.25, 20.5, -90, 0x1p23 + 1, 0x1p40, infinity, -infinity, NAN, 0.125};
}

template <class T>
Strided block_of(const std::vector<T>& values) {
  return contiguous(values.data(), dtype_of<T>(), Dims{std::ssize(values)});
}

testing::AssertionResult is_close(double got, double expected, double tolerance) {
  const bool is_near = std::isfinite(expected) && std::abs(got - expected) <= tolerance * (std::abs(expected) + 0.1);
  if (got == expected || is_near || (std::isnan(got) && std::isnan(expected))) return testing::AssertionSuccess();
  return testing::AssertionFailure() << got << " is not " << expected;
}

template <class T>
void expect_unary(Unary function, double (*plain)(double), int roundings) {
  const std::vector<T> x = awkward_numbers<T>();
  std::vector<T> got(x.size());
  unary(function, block_of(got), block_of(x));
  for (size_t k = 0; k < x.size(); ++k) {
    ASSERT_TRUE(is_close(got[k], static_cast<T>(plain(x[k])), roundings * std::numeric_limits<T>::epsilon()))
        << "function " << static_cast<int>(function) << " at " << x[k];
  }
}

TEST(Elementwise, FunctionsOfOneNumberEqualTheStandardLibrary) {
  const auto expect = [](Unary function, double (*plain)(double), int roundings = 0) {
    expect_unary<float>(function, plain, roundings);
    expect_unary<double>(function, plain, roundings);
  };
  on_every_target([&] {
    expect(Unary::negate, [](double x) { return -x; });
    expect(Unary::abs, std::fabs);
    expect(Unary::floor, std::floor);
    expect(Unary::ceil, std::ceil);
    expect(Unary::round, std::rint);
    expect(Unary::sqrt, std::sqrt);
    expect(Unary::log, std::log, 4);
    expect(Unary::sin, std::sin, 4);
    expect(Unary::atanh, std::atanh, 4);
  });
}

/// On all pairs, with either side as a run and as one number.
template <class T, class Plain>
void expect_binary(Binary function, const Plain& plain) {
  const std::vector<T> x = awkward_numbers<T>();
  const Dims shape = {std::ssize(x)};
  std::array<decltype(plain(T(), T())), 32> got{};
  const Strided out = contiguous(got.data(), gives_bool(function) ? DType::boolean : dtype_of<T>(), shape);
  for (const T& number : x) {
    const std::vector<T> run(x.size(), number);
    for (const Strided& other : {block_of(run), contiguous(&number, dtype_of<T>(), Dims{})}) {
      binary(function, out, block_of(x), other);
      for (size_t k = 0; k < x.size(); ++k) ASSERT_TRUE(is_close(got[k], plain(x[k], number), 0));
      binary(function, out, other, block_of(x));
      for (size_t k = 0; k < x.size(); ++k) ASSERT_TRUE(is_close(got[k], plain(number, x[k]), 0));
    }
  }
}

TEST(Elementwise, ArithmeticAndComparisonsAreExact) {
  const auto expect = [](Binary function, const auto& plain) {
    SCOPED_TRACE(static_cast<int>(function));
    expect_binary<float>(function, plain);
    expect_binary<double>(function, plain);
  };
  on_every_target([&] {
    expect(Binary::subtract, std::minus());
    expect(Binary::multiply, std::multiplies());
    expect(Binary::divide, std::divides());
    expect(Binary::min, [](auto a, auto b) { return std::isnan(a) || a < b ? a : b; });
    expect(Binary::max, [](auto a, auto b) { return std::isnan(a) || a > b ? a : b; });
    expect(Binary::not_equal, std::not_equal_to());
    expect(Binary::less_equal, std::less_equal());
  });
}

TEST(Activations, VectorsEqualFloat64) {
  const std::vector<float> x = awkward_numbers<float>();
  const std::vector<double> wide = awkward_numbers<double>();
  std::vector<float> got(x.size());
  std::vector<double> expected(x.size());
  const auto compare = [&] {
    for (size_t k = 0; k < x.size(); ++k) ASSERT_TRUE(is_close(got[k], expected[k], 1e-6)) << "at " << x[k];
  };
  on_every_target([&] {
    for (int kind = 0; kind <= static_cast<int>(Activation::Kind::shrink); ++kind) {
      SCOPED_TRACE(kind);
      const Activation activation{static_cast<Activation::Kind>(kind), 0.25, 0.5};
      activate(activation, block_of(got), block_of(x));
      activate(activation, block_of(expected), block_of(wide));
      compare();
    }
    prelu(block_of(got), block_of(x), block_of(x));
    prelu(block_of(expected), block_of(wide), block_of(wide));
    compare();
  });
}

}  // namespace
}  // namespace serrate::kernels
