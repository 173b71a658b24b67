#include "kernels/products/integer_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "kernels/intervals.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/integer_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

using Words = hn::Vec<IntegerTag>;

constexpr int tile_rows = HWY_TARGET == HWY_AVX3 ? 6 : 5;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int64_t panel_width = tile_vectors * lanes;

HWY_INLINE Words repeated(int32_t word) { return hn::Set(IntegerTag(), word); }
HWY_INLINE Words load_words(const int32_t* from) { return hn::LoadU(IntegerTag(), from); }

struct Pairs {
  static constexpr int64_t group = 2;

  static HWY_INLINE Words add_products(Words sums, Words a, Words b) {
#if HWY_TARGET == HWY_AVX3
    return hn::Add(sums, Words{_mm512_madd_epi16(a.raw, b.raw)});
#elif HWY_TARGET == HWY_AVX2
    return hn::Add(sums, Words{_mm256_madd_epi16(a.raw, b.raw)});
#else
    const auto low = [](Words words) HWY_ATTR { return hn::ShiftRight<16>(hn::ShiftLeft<16>(words)); };
    return hn::Add(hn::Add(sums, hn::Mul(low(a), low(b))), hn::Mul(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b)));
#endif
  }
};

#if defined(__x86_64__) && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)
/// VNNI. Highway 1.0 has no such operation, and its targets do not let the compiler emit one.
struct Quads {
  static constexpr int64_t group = 4;

  static bool is_supported() {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    if (HWY_TARGET == HWY_AVX3) return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  }

  static HWY_INLINE Words add_products(Words sums, Words a, Words b) {
    auto raw = sums.raw;
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#endif
    return Words{raw};
  }
};
#else
struct Quads : Pairs {
  static bool is_supported() { return false; }
};
#endif

/// Turns the sums of some rows, which lie a panel's width apart, into results.
void finish_rows(const IntegerPanelProduct& given, int64_t first_row, int64_t rows, const int32_t* sums) {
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
  for (int64_t row = first_row; row < first_row + rows && product.activation != nullptr; ++row) {
    float* out = static_cast<float*>(product.out) + row * product.out_stride;
    product.activation(out, out, product.columns);
  }
}

template <class Way, int Rows>
void multiply_tile(const uint8_t* a, const int32_t* b, int64_t words, int32_t* out) {
  Words sums[Rows][tile_vectors];
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    SERRATE_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) sums[row][vector] = repeated(0);
  }
  const int64_t a_stride = words * int64_t{sizeof(int32_t)};
  for (; words > 0; --words, a += sizeof(int32_t), b += panel_width) {
    Words columns[tile_vectors];
    SERRATE_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) columns[vector] =
        load_words(b + vector * lanes);
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      int32_t word = 0;
      std::memcpy(&word, a + row * a_stride, sizeof(word));
      SERRATE_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
        sums[row][vector] = Way::add_products(sums[row][vector], repeated(word), columns[vector]);
      }
    }
  }
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    SERRATE_UNROLL for (int vector = 0; vector < tile_vectors; ++vector) {
      hn::StoreU(sums[row][vector], IntegerTag(), out + row * panel_width + vector * lanes);
    }
  }
}

template <class Way, size_t... Rows>
constexpr auto tile_table(std::index_sequence<Rows...>) {
  return std::array{multiply_tile<Way, Rows + 1>...};
}

template <class Way>
void multiply_panel(const IntegerPanelProduct& product) {
  static constexpr auto tiles = tile_table<Way>(std::make_index_sequence<tile_rows>());
  HWY_ALIGN std::array<int32_t, tile_rows * panel_width> sums;
  for (int64_t row = 0; row < product.rows;) {
    const int64_t rows = next_tile(product.rows - row, tile_rows);
    tiles[rows - 1](product.a + row * product.words * sizeof(int32_t), product.b, product.words, sums.data());
    finish_rows(product, row, rows, sums.data());
    row += rows;
  }
}

}  // namespace

const IntegerKernel* find_integer_kernel(bool pairs) {
  static constexpr IntegerKernel on_pairs{Pairs::group, tile_rows, panel_width, multiply_panel<Pairs>};
  static constexpr IntegerKernel on_quads{Quads::group, tile_rows, panel_width, multiply_panel<Quads>};
  static const bool has_quads = Quads::is_supported();
  return has_quads && !pairs ? &on_quads : &on_pairs;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_integer_kernel);

const IntegerKernel& integer_kernel(bool pairs) { return *HWY_DYNAMIC_DISPATCH(find_integer_kernel)(pairs); }

}  // namespace serrate::kernels
#endif
