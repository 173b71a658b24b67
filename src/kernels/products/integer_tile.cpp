#include "kernels/products/integer_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

#include "kernels/intervals.h"
#include "kernels/products/integer_library.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/integer_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t panel_width = word_tile_vectors * lanes;
constexpr int64_t line_bytes = 64;

/// Turns the sums of some rows, which lie a panel's width apart, into results.
void write_any_rows(const IntegerPanelProduct& given, Interval rows, const int32_t* sums, int32_t lowered) {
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
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t place = row * product.out_stride + column;
      Words exact = load_words(sums + (row - rows.begin) * panel_width + column);
      exact = hn::Sub(exact, hn::Mul(repeated(product.row_zeros[row] - lowered), column_sums));
      if (product.row_sums != nullptr) exact = hn::Sub(exact, hn::Mul(repeated(product.row_sums[row]), column_zeros));
      Floats value = hn::BitCast(FloatTag(), exact);
      if (product.column_scales != nullptr) {
        value = hn::ConvertTo(FloatTag(), exact);
        value = product.row_scales != nullptr ? hn::MulAdd(value, hn::Mul(scales, splat(product.row_scales[row])), bias)
                                              : hn::MulAdd(value, scales, bias);
        if (product.addend != nullptr) value = hn::Add(value, read(product.addend + place));
      }
      float* out = static_cast<float*>(product.out) + place;
      count == lanes ? store(value, out) : store_first(value, out, count);
    }
  }
}

/// The same for the usual case, a whole panel of floats, with no branch among the columns.
template <bool ScalesRows, bool Adds>
void write_usual_rows(const IntegerPanelProduct& product, Interval rows, const int32_t* sums, int32_t lowered) {
  // NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Words column_sums[word_tile_vectors];
  Floats scales[word_tile_vectors];
  Floats bias[word_tile_vectors];
  // NOLINTEND(modernize-avoid-c-arrays)
  SERRATE_UNROLL for (int vector = 0; vector < word_tile_vectors; ++vector) {
    column_sums[vector] = load_words(product.column_sums + vector * lanes);
    scales[vector] = hn::Mul(splat(product.scale), load(product.column_scales + vector * lanes));
    bias[vector] = product.bias != nullptr ? load(product.bias + vector * lanes) : splat(0);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row, sums += panel_width) {
    const Words zero = repeated(product.row_zeros[row] - lowered);
    const Floats row_scale = splat(ScalesRows ? product.row_scales[row] : 1);
    float* out = static_cast<float*>(product.out) + row * product.out_stride;
    const float* addend = Adds ? product.addend + row * product.out_stride : nullptr;
    SERRATE_UNROLL for (int vector = 0; vector < word_tile_vectors; ++vector) {
      const Words exact = hn::Sub(load_words(sums + vector * lanes), hn::Mul(zero, column_sums[vector]));
      Floats value = hn::ConvertTo(FloatTag(), exact);
      value = ScalesRows ? hn::MulAdd(value, hn::Mul(scales[vector], row_scale), bias[vector])
                         : hn::MulAdd(value, scales[vector], bias[vector]);
      store(Adds ? hn::Add(value, load(addend + vector * lanes)) : value, out + vector * lanes);
    }
  }
}

/// The sums were made with every element on the left `lowered` by so much.
void write_rows(const IntegerPanelProduct& product, Interval rows, const int32_t* sums, int32_t lowered) {
  const bool adds = product.addend != nullptr;
  if (product.columns < panel_width || product.column_scales == nullptr || product.row_sums != nullptr) {
    write_any_rows(product, rows, sums, lowered);
  } else if (product.row_scales != nullptr) {
    (adds ? write_usual_rows<true, true> : write_usual_rows<true, false>)(product, rows, sums, lowered);
  } else {
    (adds ? write_usual_rows<false, true> : write_usual_rows<false, false>)(product, rows, sums, lowered);
  }
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    product.activation(static_cast<float*>(product.out) + row * product.out_stride, product.columns);
  }
}

#if HWY_TARGET == HWY_NEON && HWY_ARCH_ARM_A64
// The assembler knows `sdot` only if the whole file may use Armv8.2, so we encode it, from the registers' numbers.
asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
    ".set .Lnumber_of_v\\n, \\n\n"
    ".endr");

/// Arm's dot product takes signed bytes on both sides. Flipping the top bits of the left ones lowers each by 128.
struct ByteWay {
  static constexpr int64_t group = 4;

  static HWY_INLINE Words add_products(Words sums, Words a, Words b) {
    const Words lowered = hn::Xor(a, repeated(static_cast<int32_t>(0x80808080)));
    asm(".inst 0x4e809400 | .Lnumber_of_%0 | (.Lnumber_of_%1 << 5) | (.Lnumber_of_%2 << 16)"
        : "+w"(sums.raw)
        : "w"(lowered.raw), "w"(b.raw));
    return sums;
  }
};
template <class Way>
constexpr int32_t lowered_by = Way::group == 4 ? 128 : 0;

bool has_byte_way() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
using ByteWay = Quads;
template <class Way>
constexpr int32_t lowered_by = 0;

bool has_byte_way() { return has_quads(); }
#endif

/// For each word it also asks for the line at `upcoming`, which then moves on by `fetch_step` bytes.
template <class Way, int Rows>
void multiply_tile(const uint8_t* a, const int32_t* b, int64_t words, int32_t* out, const std::byte* upcoming,
                   int64_t fetch_step) {
  WordSums<Rows, word_tile_vectors> sums;
  const int64_t a_stride = words * int64_t{sizeof(int32_t)};
  for (; words > 0; --words, a += sizeof(int32_t), b += panel_width, upcoming += fetch_step) {
    __builtin_prefetch(upcoming, 0, 2);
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

/// Asks for the lines that a tile will add and write, so that they arrive while it multiplies.
void prefetch_results(const IntegerPanelProduct& product, Interval rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t column = 0; column < product.columns; column += line_bytes / sizeof(float)) {
      const int64_t place = row * product.out_stride + column;
      __builtin_prefetch(static_cast<float*>(product.out) + place, 1, 3);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + place, 0, 3);
    }
  }
}

template <class Way>
void multiply_from_row(const IntegerPanelProduct& product, int64_t first) {
  static constexpr auto tiles = tile_table<Way>(std::make_index_sequence<word_tile_rows>());
  HWY_ALIGN std::array<int32_t, word_tile_rows * panel_width> sums;
  const auto* upcoming = reinterpret_cast<const std::byte*>(product.upcoming != nullptr ? product.upcoming : product.b);
  const int64_t count = std::max<int64_t>(divide_up(product.rows - first, word_tile_rows), 1);
  const int64_t fetch_step =
      product.upcoming != nullptr ? std::min(divide_up(panel_width * sizeof(int32_t), count), line_bytes) : 0;
  for (int64_t row = first; row < product.rows; upcoming += fetch_step * product.words) {
    const Interval rows{row, row + next_tile(product.rows - row, word_tile_rows)};
    prefetch_results(product, rows);
    tiles[rows.size() - 1](product.a + row * product.words * sizeof(int32_t), product.b, product.words, sums.data(),
                           upcoming, fetch_step);
    write_rows(product, rows, sums.data(), lowered_by<Way>);
    row = rows.end;
  }
}

template <class Way>
void multiply_panel(const IntegerPanelProduct& product) {
  multiply_from_row<Way>(product, 0);
}

#if HWY_TARGET == HWY_AVX3
/// The few rows that oneDNN leaves go to our own tile, which reads the same panel and gives the same sums.
void multiply_panel_by_library(const IntegerPanelProduct& product) {
  static_assert(panel_width == library_panel_width);
  HWY_ALIGN std::array<int32_t, most_library_rows * panel_width> sums;
  int64_t row = 0;
  while (const int64_t taken = library_panel_sums(sums.data(), product.a + row * product.words * sizeof(int32_t),
                                                  product.rows - row, product.words, product.b)) {
    write_rows(product, {row, row + taken}, sums.data(), 0);
    row += taken;
  }
  multiply_from_row<Quads>(product, row);
}
#endif

}  // namespace

const IntegerKernel* find_integer_kernel(bool pairs) {
  static constexpr IntegerKernel on_pairs{Pairs::group, word_tile_rows, panel_width, multiply_panel<Pairs>,
                                          HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2};
  static constexpr IntegerKernel on_bytes{ByteWay::group, word_tile_rows, panel_width, multiply_panel<ByteWay>, true};
  if (pairs || !has_byte_way()) return &on_pairs;
#if HWY_TARGET == HWY_AVX3
  static constexpr IntegerKernel on_library{4, 32, panel_width, multiply_panel_by_library, true, library_word_step};
  if (prefers_integer_library()) return &on_library;
#endif
  return &on_bytes;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_integer_kernel);

const IntegerKernel& integer_kernel(bool pairs) { return *HWY_DYNAMIC_DISPATCH(find_integer_kernel)(pairs); }

}  // namespace serrate::kernels
#endif
