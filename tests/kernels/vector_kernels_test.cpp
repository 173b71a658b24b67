// The vector kernels against plain loops in double precision.

#include <array>
#include <cmath>
#include <limits>

#include "every_target.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/products/linear.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/normalize.h"
#include "kernels/sequences/attention.h"

namespace serrate::kernels {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

void expect_function(Unary function, double relative, double absolute, float lowest = -infinity) {
  std::vector<float> x = {0, -0.0F, 1e-30F, -1e-40F, 88.7F, 88.8F, 200, -200, 1e30F, -1e30F, infinity, -infinity, NAN};
  for (int step = -10400; step < 10400; ++step) x.push_back(static_cast<float>(step * std::abs(step)) * 1e-6F);
  std::erase_if(x, [&](float value) { return value < lowest; });
  const Dims shape = {std::ssize(x)};
  const std::vector<double> wide(x.begin(), x.end());
  std::vector<double> expected(x.size());
  std::vector<float> got(x.size());
  unary(function, contiguous(expected.data(), DType::float64, shape), contiguous(wide.data(), DType::float64, shape));
  unary(function, contiguous(got.data(), DType::float32, shape), contiguous(x.data(), DType::float32, shape));
  for (size_t k = 0; k < x.size(); ++k) {
    const auto rounded = static_cast<float>(expected[k]);
    if (got[k] == rounded || (std::isnan(got[k]) && std::isnan(rounded))) continue;
    ASSERT_NEAR(got[k], expected[k], relative * std::abs(expected[k]) + absolute) << "at " << x[k];
  }
}

TEST(VectorMaths, IsAccurateAndRightAtTheEdges) {
  on_every_target([] {
    expect_function(Unary::exp, 2e-7, 2e-45);
    expect_function(Unary::erf, 3e-7, 2e-45);
    expect_function(Unary::tanh, 3e-7, 2e-45);
    expect_function(Unary::sigmoid, 3e-7, 2e-38);
    expect_function(Unary::sqrt, 1e-7, 0);
    expect_function(Unary::relu, 0, 0);
    expect_function(Unary::gelu, 1e-7, 3e-7, -1e38F);
    expect_function(Unary::gelu_tanh, 3e-7, 1e-7);
  });
}

TEST(Linear, EqualsAPlainProductForEverySizeOfEdge) {
  on_every_target([] {
    std::mt19937 random(0);
    for (const Dims& sizes : {Dims{1, 1, 1}, Dims{7, 5, 17}, Dims{13, 600, 33}, Dims{3, 9, 130}, Dims{230, 700, 8}}) {
      const int64_t depth = sizes[1];
      const int64_t columns = sizes[2];
      const RandomFloats x(random, {sizes[0], depth});
      const RandomFloats weights(random, {depth, columns});
      const RandomFloats bias(random, {columns});
      const RandomFloats residual(random, {sizes[0], columns});
      std::vector<float> out(residual.values.size());
      PreparedMatrix(weights.block())
          .multiply({out.data(), x.values.data(), residual.values.data()}, sizes[0], {.shift = bias.values, .low = 0});
      for (int64_t place = 0; place < std::ssize(out); ++place) {
        double sum = bias.values[place % columns] + residual.values[place];
        for (int64_t k = 0; k < depth; ++k) {
          sum += x.values[place / columns * depth + k] * weights.values[k * columns + place % columns];
        }
        ASSERT_NEAR(out[place], std::max(sum, 0.0), 2e-4);
      }
    }
  });
}

TEST(Normalize, RowsOfAnyLengthEqualDoublePrecision) {
  on_every_target([] {
    std::mt19937 random(0);
    for (const int64_t length : {1, 7, 16, 33, 50000}) {
      RandomFloats x(random, {2, length, 1});
      for (float& value : x.values) value += 10;
      const std::vector<double> wide(x.values.begin(), x.values.end());
      std::vector<double> expected(wide.size());
      std::vector<float> got(wide.size());
      const auto compare = [&](const auto& kernel) {
        kernel(contiguous(got.data(), DType::float32, x.shape), x.block());
        kernel(contiguous(expected.data(), DType::float64, x.shape), contiguous(wide.data(), DType::float64, x.shape));
        for (size_t k = 0; k < got.size(); ++k) ASSERT_NEAR(got[k], expected[k], 5e-6);
      };
      compare([](const Strided& out, const Strided& in) { softmax(middle_lines(out), middle_lines(in), false); });
      compare([](const Strided& out, const Strided& in) { softmax(middle_lines(out), middle_lines(in), true); });
      compare([](const Strided& out, const Strided& in) { layer_norm(out, in, nullptr, nullptr, 1e-5F); });
    }
  });
}

TEST(Attention, EqualsASoftmaxOfPlainScores) {
  on_every_target([] {
    std::mt19937 random(0);
    constexpr int64_t heads = 2;
    constexpr int64_t width = 5;
    constexpr int64_t value_width = 19;
    for (const auto& [queries, keys] : {std::pair<int64_t, int64_t>{1, 1}, {17, 3}, {70, 31}}) {
      const RandomFloats q(random, {1, queries, heads, width});
      const RandomFloats k(random, {1, keys, heads, width});
      const RandomFloats v(random, {1, keys, heads, value_width});
      const RandomFloats bias(random, {1, heads, keys, queries});
      std::vector<uint8_t> shown(keys * queries);
      for (uint8_t& flag : shown) flag = random() % 2;
      std::vector<int64_t> ends(queries);
      for (int64_t query = 0; query < queries; ++query) ends[query] = query / 4 + 9;
      const std::array edits = {ScoreEdit{ScoreEdit::Kind::add, 0, bias.block()},
                                ScoreEdit{ScoreEdit::Kind::fill, -infinity,
                                          contiguous(shown.data(), DType::boolean, Dims{1, 1, keys, queries}),
                                          contiguous(ends.data(), DType::int64, Dims{1, 1, 1, queries})}};
      const RandomFloats out(random, {1, queries, heads, value_width});
      attention(out.block(), q.block(), k.block(), v.block(),
                {.scale = 0.5F, .edits = edits, .guard = Guard::all_hidden});

      for (int64_t place = 0; place < std::ssize(out.values); ++place) {
        const int64_t query = place / value_width / heads;
        const int64_t head = place / value_width % heads;
        double total = 0;
        double mixed = 0;
        for (int64_t key = 0; key < keys; ++key) {
          double score = bias.values[(head * keys + key) * queries + query];
          for (int64_t c = 0; c < width; ++c) {
            score += 0.5 * q.values[(query * heads + head) * width + c] * k.values[(key * heads + head) * width + c];
          }
          const double weight = shown[key * queries + query] == 0 || key >= ends[query] ? 0 : std::exp(score);
          total += weight;
          mixed += weight * v.values[(key * heads + head) * value_width + place % value_width];
        }
        ASSERT_NEAR(out.values[place], total > 0 ? mixed / total : 0, 1e-5);
      }
    }
  });
}

}  // namespace
}  // namespace serrate::kernels
