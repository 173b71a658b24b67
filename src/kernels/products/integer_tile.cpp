#include "kernels/products/integer_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/intervals.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/integer_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t panel_width = word_tile_vectors * lanes;

/// Turns the sums of some rows, which lie a panel's width apart, into results.
void write_rows(const IntegerPanelProduct& given, int64_t first_row, int64_t rows, const int32_t* sums) {
  const IntegerPanelProduct product = given;
  for (int64_t column = 0; column < product.columns; column += lanes) {
    const int64_t count = std::min(lanes, product.columns - column);
    const auto read = [count](const float* from)
                          HWY_ATTR { return count == lanes ? load(from) : load_first(from, count); };
    const Words column_sums = load_words(product.column_sums + column);
    const Words column_zeros = load_words(product.column_zeros + column);
    const Floats scales = product.column_scales != nullptr
                              ? hn::Mul(splat(product.scale), read(product.column_scales + column))
                              : splat(1);
    const Floats bias = product.bias != nullptr ? read(product.bias + column) : splat(0);
    for (int64_t row = first_row; row < first_row + rows; ++row) {
      const int64_t place = row * product.out_stride + column;
      Words exact = load_words(sums + (row - first_row) * panel_width + column);
      exact = hn::Sub(exact, hn::Mul(repeated(product.row_zeros[row]), column_sums));
      if (product.row_sums != nullptr) exact = hn::Sub(exact, hn::Mul(repeated(product.row_sums[row]), column_zeros));
      Floats value = hn::BitCast(FloatTag(), exact);
      if (product.column_scales != nullptr) {
        value = hn::MulAdd(hn::ConvertTo(FloatTag(), exact), scales, bias);
        if (product.addend != nullptr) value = hn::Add(value, read(product.addend + place));
      }
      float* out = static_cast<float*>(product.out) + place;
      count == lanes ? store(value, out) : store_first(value, out, count);
    }
  }
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    product.activation(static_cast<float*>(product.out) + row * product.out_stride, product.columns);
  }
}

template <class Way, int Rows>
void multiply_tile(const uint8_t* a, const int32_t* b, int64_t words, int32_t* out) {
  WordSums<Rows, word_tile_vectors> sums;
  const int64_t a_stride = words * int64_t{sizeof(int32_t)};
  for (; words > 0; --words, a += sizeof(int32_t), b += panel_width) {
    sums.template add<Way, true>(b, [&](int row) {
      int32_t word = 0;
      std::memcpy(&word, a + row * a_stride, sizeof(word));
      return word;
    });
  }
  sums.store_to(out);
}

template <class Way, size_t... Rows>
constexpr auto tile_table(std::index_sequence<Rows...>) {
  return std::array{multiply_tile<Way, Rows + 1>...};
}

template <class Way>
void multiply_panel(const IntegerPanelProduct& product) {
  static constexpr auto tiles = tile_table<Way>(std::make_index_sequence<word_tile_rows>());
  HWY_ALIGN std::array<int32_t, word_tile_rows * panel_width> sums;
  for (int64_t row = 0; row < product.rows;) {
    const int64_t rows = next_tile(product.rows - row, word_tile_rows);
    tiles[rows - 1](product.a + row * product.words * sizeof(int32_t), product.b, product.words, sums.data());
    write_rows(product, row, rows, sums.data());
    row += rows;
  }
}

}  // namespace

const IntegerKernel* find_integer_kernel(bool pairs) {
  static constexpr IntegerKernel on_pairs{Pairs::group, word_tile_rows, panel_width, multiply_panel<Pairs>,
                                          HWY_TARGET <= HWY_AVX2};
  static constexpr IntegerKernel on_quads{Quads::group, word_tile_rows, panel_width, multiply_panel<Quads>, true};
  return !pairs && has_quads() ? &on_quads : &on_pairs;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_integer_kernel);

const IntegerKernel& integer_kernel(bool pairs) { return *HWY_DYNAMIC_DISPATCH(find_integer_kernel)(pairs); }

}  // namespace serrate::kernels
#endif
