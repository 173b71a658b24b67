#include "kernels/bfloat16/tile.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>

#include "kernels/intervals.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bfloat16/tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

using PairWords = hn::Vec<IntegerTag>;

HWY_INLINE PairWords repeated_pair(const BFloat16* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(IntegerTag(), word);
}

HWY_INLINE PairWords load_pairs(const BFloat16* from) {
  return hn::LoadU(IntegerTag(), reinterpret_cast<const int32_t*>(from));
}

HWY_INLINE Floats without_subnormals(Floats x) {
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(std::numeric_limits<float>::min())), hn::And(x, splat(-0.0F)), x);
}

/// The product of two bfloat16 is exact in float32 unless it leaves the range, so only then does fusing matter.
HWY_INLINE Floats add_fused(Floats a, Floats b, Floats sums) {
#if HWY_NATIVE_FMA
  return hn::MulAdd(a, b, sums);
#else
  std::array<std::array<float, lanes>, 3> parts{};
  store(a, parts[0].data());
  store(b, parts[1].data());
  store(sums, parts[2].data());
  for (int64_t k = 0; k < lanes; ++k) parts[2][k] = std::fma(parts[0][k], parts[1][k], parts[2][k]);
  return load(parts[2].data());
#endif
}

/// As `vdpbf16ps` does it: the second of each pair comes first, and each step rounds.
HWY_INLINE Floats add_emulated_products(Floats sums, PairWords a, PairWords b) {
  const auto first = [](PairWords pairs) HWY_ATTR { return hn::ShiftLeft<16>(pairs); };
  const auto second = [](PairWords pairs) HWY_ATTR { return hn::And(pairs, hn::Set(IntegerTag(), ~0xffff)); };
  const auto number = [](PairWords bits) HWY_ATTR { return without_subnormals(hn::BitCast(FloatTag(), bits)); };
  sums = without_subnormals(add_fused(number(second(a)), number(second(b)), sums));
  return without_subnormals(add_fused(number(first(a)), number(first(b)), sums));
}

void multiply_emulated(const PairProduct& product) {
  float* const end = product.sums + product.rows * product.columns;
  if (!product.adds) std::fill(product.sums, end, 0.0F);
  for (int64_t k = 0; k < product.pairs; ++k) {
    for (int64_t column = 0; column < product.columns; column += lanes) {
      const PairWords b = load_pairs(product.b + 2 * (k * product.columns + column));
      for (int64_t row = 0; row < product.rows; ++row) {
        float* sums = product.sums + row * product.columns + column;
        const PairWords a = repeated_pair(product.a + row * product.a_stride + k * product.a_step);
        store(add_emulated_products(load(sums), a, b), sums);
      }
    }
  }
}

#if HWY_TARGET == HWY_AVX3

/// Highway 1.0 has no such operation, and its targets do not let the compiler emit one.
HWY_INLINE Floats add_products(Floats sums, PairWords a, PairWords b) {
  auto raw = sums.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return Floats{raw};
}

/// Walks through upcoming memory, by one step for each pair that a tile multiplies.
struct Fetcher {
  HWY_INLINE Fetcher(const Upcoming& upcoming, const void* cached, float share)
      : next(static_cast<const char*>(upcoming.bytes > 0 ? upcoming.start : cached)),
        step(std::min<int64_t>(static_cast<int64_t>(static_cast<float>(upcoming.bytes) * share + 0.99F), 64)) {}

  HWY_INLINE void advance() {
    __builtin_prefetch(next, 0, 2);
    next += step;
  }

  const char* next;
  int64_t step;
};

template <int Rows, int Vectors, bool Fetches>
void multiply_tiles(const PairProduct& product, int64_t first_row, int64_t tiles, std::array<Fetcher, 2>& fetchers) {
  constexpr int64_t width = Vectors * lanes;
  const int64_t a_stride = product.a_stride;
  const int64_t a_step = product.a_step;
  const BFloat16* const end = product.b + 2 * width * product.pairs;
  auto [one, other] = fetchers;
  for (; tiles > 0; --tiles, first_row += Rows) {
    float* out = product.sums + first_row * width;
    Sums<Rows, Vectors> sums;
    if (product.adds) {
      SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) {
        SERRATE_UNROLL for (int k = 0; k < Vectors; ++k) sums.values[row][k] = load(out + row * width + k * lanes);
      }
    }
    const BFloat16* a = product.a + first_row * a_stride;
    for (const BFloat16* b = product.b; b < end; b += 2 * width, a += a_step) {
      PairWords columns[Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
      SERRATE_UNROLL for (int k = 0; k < Vectors; ++k) columns[k] = load_pairs(b + 2 * k * lanes);
      if constexpr (Fetches) {
        one.advance();
        other.advance();
      }
      // An address can hold a stride once or twice. Left alone, the compiler spends a register on each row.
      const BFloat16* group = a;
      SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) {
        if (row % 3 == 0) {
          if (row > 0) group += 3 * a_stride;
          asm("" : "+r"(group));
        }
        const PairWords factor = repeated_pair(group + row % 3 * a_stride);
        SERRATE_UNROLL for (int k = 0; k < Vectors; ++k) {
          sums.values[row][k] = add_products(sums.values[row][k], factor, columns[k]);
        }
      }
    }
    sums.store_to(out);
  }
  fetchers = {one, other};
}

template <int Vectors, int... Heights>
constexpr auto tiles_by_height(std::integer_sequence<int, Heights...> /*heights*/) {
  // With one vector, the loads are as many as the processor can do.
  return std::array{multiply_tiles<Heights + 1, Vectors, (Vectors > 1)>...};
}

template <int Vectors>
void multiply_columns(const PairProduct& product) {
  constexpr int height = pair_tile_rows(Vectors * lanes);
  static constexpr auto tiles = tiles_by_height<Vectors>(std::make_integer_sequence<int, height>());
  const float share = 1 / static_cast<float>(divide_up(product.rows, height) * product.pairs + 1);
  std::array fetchers = {Fetcher(product.upcoming[0], product.sums, share),
                         Fetcher(product.upcoming[1], product.sums, share)};
  const int64_t whole = std::max<int64_t>(product.rows / height - (product.rows % height > 0 ? 1 : 0), 0);
  if (whole > 0) tiles.back()(product, 0, whole, fetchers);
  for (int64_t row = whole * height, count = 0; row < product.rows; row += count) {
    count = next_tile(product.rows - row, height);
    tiles[count - 1](product, row, 1, fetchers);
  }
}

void multiply_natively(const PairProduct& product) {
  static constexpr std::array by_width = {multiply_columns<1>, multiply_columns<2>, multiply_columns<3>,
                                          multiply_columns<4>};
  by_width[product.columns / lanes - 1](product);
}

#endif

}  // namespace

PairKernel find_pair_kernel() {
#if HWY_TARGET == HWY_AVX3
  if (bfloat16_products() != BFloat16Products::emulated) return multiply_natively;
#endif
  return multiply_emulated;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_pair_kernel);

PairKernel pair_kernel() { return HWY_DYNAMIC_DISPATCH(find_pair_kernel)(); }

int64_t pair_panel_width(int64_t columns) {
  return round_up(divide_up(columns, divide_up(columns, PairProduct::most_columns)), PairProduct::column_step);
}

}  // namespace serrate::kernels
#endif
