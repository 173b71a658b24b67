#include <cmath>
#include <cstdlib>
#include <limits>

#include "every_target.h"
#include "kernels/products/int8_linear.h"
#include "kernels/products/integer_library.h"

namespace serrate::kernels {
namespace {

struct HeldRows {
  HeldRows(const RowQuantizer& quantizer, int64_t rows)
      : elements(rows * quantizer.row_bytes()), scales(rows), zeros(rows) {}
  QuantizedRows rows() { return {elements.data(), scales.data(), zeros.data()}; }

  std::vector<uint8_t> elements;
  std::vector<float> scales;
  std::vector<int32_t> zeros;
};

/// A layer with uneven centres and emphases, a bias and a residual.
struct Int8Case {
  Int8Case(int64_t row_count, int64_t depth, int64_t columns)
      : rows(row_count),
        x(random, {rows, depth}),
        weights(random, {depth, columns}),
        residual(random, {rows, columns}),
        centres(random, {depth}),
        epilogue{.shift = RandomFloats(random, {columns}).values} {}

  Int8Matrix matrix(const IntegerKernel& kernel) const {
    std::vector<double> emphases;
    for (const float centre : centres.values) emphases.push_back(2 + std::sin(centre));
    return {weights.block(), std::make_shared<const RowQuantizer>(centres.values, emphases, kernel)};
  }

  std::vector<float> run(const IntegerKernel& kernel) const {
    const Int8Matrix layer = matrix(kernel);
    HeldRows held(layer.quantizer(), rows);
    layer.quantizer().quantize(held.rows(), x.values.data(), rows);
    std::vector<float> out(residual.values.size());
    layer.multiply(out.data(), held.rows(), rows, layer.completed(epilogue), residual.values.data());
    return out;
  }

  /// The root mean square, as a share of that of the product.
  double error(const std::vector<float>& out) const {
    const int64_t depth = weights.shape[0];
    const int64_t columns = weights.shape[1];
    double squares = 0;
    for (int64_t place = 0; place < std::ssize(out); ++place) {
      double sum = epilogue.shift[place % columns] + residual.values[place];
      for (int64_t k = 0; k < depth; ++k) {
        sum += x.values[place / columns * depth + k] * weights.values[k * columns + place % columns];
      }
      squares += (out[place] - sum) * (out[place] - sum);
    }
    return std::sqrt(squares / static_cast<double>(std::ssize(out) * depth));
  }

  std::mt19937 random{0};
  int64_t rows;
  RandomFloats x, weights, residual, centres;
  Epilogue epilogue;
};

TEST(Int8Matrix, IsCloseToFloatsAndHasTheSameBitsWithAndWithoutDotProducts) {
  on_every_target([] {
    for (const Int8Case& layer :
         {Int8Case(7, 32, 33), Int8Case(13, 50, 130), Int8Case(5, 384, 64), Int8Case(3, 1100, 9)}) {
      const std::vector<float> out = layer.run(integer_kernel());
      EXPECT_LT(layer.error(out), 0.02);
      EXPECT_EQ(out, layer.run(integer_kernel(true)));
    }
  });
}

TEST(Int8Matrix, ARowThatIsNotFiniteGivesNanAndChangesNoOther) {
  on_every_target([] {
    for (const float special : {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
      for (const int64_t k : {0, 77, 249}) {
        Int8Case layer(3, 250, 40);
        const std::vector<float> before = layer.run(integer_kernel());
        layer.x.values[250 + k] = special;
        const std::vector<float> after = layer.run(integer_kernel());
        for (size_t place = 0; place < after.size(); ++place) {
          ASSERT_TRUE(place / 40 == 1 ? std::isnan(after[place]) : after[place] == before[place]);
        }
      }
    }
  });
}

TEST(Int8Matrix, QuantisingItsResultInPassingGivesTheSameBytes) {
  on_every_target([] {
    Int8Case first(150, 32, 1500);
    first.epilogue.curve = Epilogue::Curve::gelu;
    const Int8Matrix layer = first.matrix(integer_kernel());
    const RowQuantizer next(std::vector(1500, 0.0F), std::vector(1500, 1.0));
    HeldRows x(layer.quantizer(), first.rows);
    HeldRows fused(next, first.rows);
    HeldRows apart(next, first.rows);
    layer.quantizer().quantize(x.rows(), first.x.values.data(), first.rows);
    layer.multiply(fused.rows(), next, x.rows(), first.rows, layer.completed(first.epilogue),
                   first.residual.values.data());
    next.quantize(apart.rows(), first.run(integer_kernel()).data(), first.rows);
    EXPECT_EQ(fused.scales, apart.scales);
    EXPECT_EQ(fused.elements, apart.elements);
  });
}

TEST(Int8Matrix, OneDnnGivesTheSumsOfOurOwnTile) {
  setenv("SERRATE_EMULATE_AMX", "1", 1);
  const bool has_library = prefers_integer_library();
  const IntegerKernel& library = integer_kernel();
  unsetenv("SERRATE_EMULATE_AMX");
  if (!has_library) GTEST_SKIP() << "oneDNN's exact products of bytes need AVX-512 VNNI";
  EXPECT_EQ(library.word_step, library_word_step);
  const std::vector<uint8_t> ones(20 * 64, 1);
  const std::vector<int32_t> panel(16 * library_panel_width, 0x02020202);
  std::vector<int32_t> sums(16 * library_panel_width);
  EXPECT_EQ(library_panel_sums(sums.data(), ones.data(), 20, 16, panel.data()), 16);
  EXPECT_EQ(sums, std::vector(sums.size(), 128));
  for (const Int8Case& layer : {Int8Case(250, 96, 130), Int8Case(16, 1100, 64)}) {
    EXPECT_EQ(layer.run(library), layer.run(integer_kernel(true)));
  }
}

}  // namespace
}  // namespace serrate::kernels
