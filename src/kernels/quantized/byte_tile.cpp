#include "kernels/quantized/byte_tile.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/intervals.h"
#include "kernels/quantized/quantization.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantized/byte_tile.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantized/bytes-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops a vector's attributes.
HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// The sums, one row of weights, one broadcast and one product fill the 32 or 16 registers.
constexpr int most_vectors = HWY_TARGET == HWY_AVX3 ? 4 : 2;
constexpr int tile_height(int vectors) { return vectors < most_vectors ? 8 : HWY_TARGET == HWY_AVX3 ? 6 : 5; }
constexpr int depthwise_height = HWY_TARGET == HWY_AVX3 ? 4 : 2;

/// Turns one vector of sums after another into bytes, for the filters from a column on.
class Requantizer {
 public:
  HWY_INLINE Requantizer(const PanelResults& results, int64_t column)
      : factors_(hn::Mul(load(results.factors + column), splat(results.scale))),
        shifts_(load(results.shifts + column)),
        lows_(load(results.lows + column)),
        highs_(load(results.highs + column)),
        zeros_(load_words(results.zeros + column)) {}

  HWY_INLINE Words operator()(Words sums) const {
    return rounded_to_bytes(hn::MulAdd(hn::ConvertTo(FloatTag(), sums), factors_, shifts_), lows_, highs_, zeros_);
  }

 private:
  Floats factors_;
  Floats shifts_;
  Floats lows_;
  Floats highs_;
  Words zeros_;
};

/// Writes any kind of result from sums in memory, whose rows are four vectors apart.
HWY_NOINLINE void write_sums(const BytePanel& panel, Interval rows, const int32_t* sums) {
  const PanelResults results = panel.results;
  for (int64_t column = 0, columns = panel.columns; column < columns; column += lanes) {
    const int64_t count = std::min(lanes, columns - column);
    const auto exact = [&](int64_t row) HWY_ATTR {
      const Words sum = load_words(sums + (row - rows.begin) * 4 * lanes + column);
      if (results.row_sums == nullptr) return sum;
      return hn::Sub(sum, hn::Mul(repeated(results.row_sums[row]), load_words(results.weight_zeros + column)));
    };
    if (is_byte(results.dtype)) {
      const Requantizer requantize(results, column);
      auto* out = reinterpret_cast<uint8_t*>(results.out) + column;
      for (int64_t row = rows.begin; row < rows.end; ++row)
        store_low_bytes(requantize(exact(row)), out + row * results.stride, count);
      continue;
    }
    const bool is_float = results.dtype == DType::float32;
    const Floats factors = is_float ? hn::Mul(load(results.factors + column), splat(results.scale)) : splat(0);
    const Floats shifts = is_float ? load(results.shifts + column) : splat(0);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t place = row * results.stride + column;
      Floats value = hn::BitCast(FloatTag(), exact(row));
      if (is_float) {
        value = hn::MulAdd(hn::ConvertTo(FloatTag(), hn::BitCast(IntegerTag(), value)), factors, shifts);
        if (const float* residual = results.residual; residual != nullptr)
          value = hn::Add(value, count == lanes ? load(residual + place) : load_first(residual + place, count));
        value = held_within(value, splat(results.low), splat(results.high));
      }
      float* out = reinterpret_cast<float*>(results.out) + place;
      count == lanes ? store(value, out) : store_first(value, out, count);
    }
  }
}

/// A tile that has more rows than are left repeats the last one, and writes it again.
template <int Rows, int Vectors>
HWY_INLINE void write_tile(const BytePanel& panel, Interval rows, const Words (&sums)[Rows][Vectors]) {
  if (!is_byte(panel.results.dtype) || panel.results.row_sums != nullptr) {
    HWY_ALIGN int32_t stored[Rows * 4 * lanes];
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        hn::Store(sums[row][vector], IntegerTag(), stored + (row * 4 + vector) * lanes);
      }
    }
    return write_sums(panel, rows, stored);
  }
  uint8_t* out[Rows];
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    const int64_t place = std::min(rows.begin + row, rows.end - 1) * panel.results.stride;
    out[row] = reinterpret_cast<uint8_t*>(panel.results.out) + place;
  }
  SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
    const int64_t count = std::min(lanes, panel.columns - vector * lanes);
    if (count <= 0) return;
    const Requantizer requantize(panel.results, vector * lanes);
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      store_low_bytes(requantize(sums[row][vector]), out[row] + vector * lanes, count);
    }
  }
}

template <int Rows>
HWY_INLINE void find_rows(const uint8_t* (&x)[Rows], const BytePanel& panel, Interval rows) {
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    x[row] = panel.x + panel.starts[std::min(rows.begin + row, rows.end - 1)];
  }
}

/// Pairs are bytes in memory too, and are widened as they are read.
template <class Way>
HWY_INLINE Words load_weights(const int8_t* from) {
  if constexpr (Way::group == 4) return load_words(reinterpret_cast<const int32_t*>(from));
#if HWY_TARGET == HWY_SCALAR
  return repeated(static_cast<uint16_t>(from[0]) | from[1] << 16);
#else
  const hn::Repartition<int16_t, IntegerTag> halves;
  return hn::BitCast(IntegerTag(), hn::PromoteTo(halves, hn::LoadU(hn::Rebind<int8_t, decltype(halves)>(), from)));
#endif
}

template <class Way, int Rows, int Vectors>
HWY_NOINLINE void multiply_tiles(const BytePanel& panel, Interval all) {
  constexpr int64_t row_bytes = Vectors * lanes * Way::group;
  // Between them the tiles ask for as many bytes again as the panel has, which is about the next one.
  const int64_t fetch_step = divide_up(row_bytes * Rows, all.size());
  uintptr_t upcoming = reinterpret_cast<uintptr_t>(panel.weights) + panel.offsets.size() * row_bytes;
  for (int64_t first = all.begin; first < all.end; first += Rows) {
    const Interval rows{first, std::min(first + Rows, all.end)};
    const uint8_t* x[Rows];
    find_rows(x, panel, rows);
    Words sums[Rows][Vectors];
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      const Words addends = load_words(panel.results.addends + vector * lanes);
      SERRATE_UNROLL for (int row = 0; row < Rows; ++row) sums[row][vector] = addends;
    }
    const int8_t* weights = panel.weights;
    for (const int64_t offset : panel.offsets) {
      __builtin_prefetch(reinterpret_cast<const void*>(upcoming), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      upcoming += fetch_step;
      Words columns[Vectors];
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        columns[vector] = load_weights<Way>(weights + vector * lanes * Way::group);
      }
      weights += row_bytes;
      SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
        int32_t word = 0;
        std::memcpy(&word, x[row] + offset, sizeof(word));
        SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
          sums[row][vector] = Way::add_products(sums[row][vector], repeated(word), columns[vector]);
        }
      }
    }
    write_tile(panel, rows, sums);
  }
}

/// The last few rows take a lower tile.
template <class Way, int Vectors = most_vectors>
void multiply_panel(const BytePanel& panel) {
  if constexpr (Vectors > 1) {
    if (panel.columns <= (Vectors - 1) * lanes) return multiply_panel<Way, Vectors - 1>(panel);
  }
  constexpr int height = tile_height(Vectors);
  constexpr int low = 2;
  const auto rows = std::ssize(panel.starts);
  const int64_t most = rows % height <= 2 * low ? rows - rows % height : rows;
  if (most > 0) multiply_tiles<Way, height, Vectors>(panel, {0, most});
  if (most < rows) multiply_tiles<Way, low, Vectors>(panel, {most, rows});
}

/// Makes a word of the bytes that a channel has in the four vectors. Channels land at their `depthwise_place`.
HWY_INLINE void interleave(Words a, Words b, Words c, Words d, Words (&words)[4]) {
#if HWY_TARGET == HWY_SCALAR
  for (int k = 0; k < 4; ++k) {
    const auto byte = [k](Words word) { return (word.raw >> 8 * k) & 255; };
    words[k] = repeated(byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24);
  }
#else
  const hn::Repartition<uint8_t, IntegerTag> bytes;
  const hn::Repartition<uint16_t, IntegerTag> halves;
  const auto lower = [](auto tag, Words x, Words y) HWY_ATTR {
    return hn::BitCast(IntegerTag(), hn::InterleaveLower(tag, hn::BitCast(tag, x), hn::BitCast(tag, y)));
  };
  const auto upper = [](auto tag, Words x, Words y) HWY_ATTR {
    return hn::BitCast(IntegerTag(), hn::InterleaveUpper(tag, hn::BitCast(tag, x), hn::BitCast(tag, y)));
  };
  words[0] = lower(halves, lower(bytes, a, b), lower(bytes, c, d));
  words[1] = upper(halves, lower(bytes, a, b), lower(bytes, c, d));
  words[2] = lower(halves, upper(bytes, a, b), upper(bytes, c, d));
  words[3] = upper(halves, upper(bytes, a, b), upper(bytes, c, d));
#endif
}

/// Takes each channel from its `depthwise_place` back to its own.
HWY_INLINE void restore_order([[maybe_unused]] Words (&words)[4]) {
#if HWY_TARGET == HWY_AVX3
  for (int round = 0; round < 2; ++round) {
    const auto [a, b, c, d] = words;
    words[0].raw = _mm512_shuffle_i32x4(a.raw, b.raw, 0x88);
    words[1].raw = _mm512_shuffle_i32x4(c.raw, d.raw, 0x88);
    words[2].raw = _mm512_shuffle_i32x4(a.raw, b.raw, 0xDD);
    words[3].raw = _mm512_shuffle_i32x4(c.raw, d.raw, 0xDD);
  }
#elif HWY_TARGET == HWY_AVX2
  const auto [a, b, c, d] = words;
  words[0] = hn::ConcatLowerLower(IntegerTag(), b, a);
  words[1] = hn::ConcatLowerLower(IntegerTag(), d, c);
  words[2] = hn::ConcatUpperUpper(IntegerTag(), b, a);
  words[3] = hn::ConcatUpperUpper(IntegerTag(), d, c);
#endif
}

/// Adds a group of taps to the sums of each row.
template <class Way, int Rows>
HWY_INLINE void add_taps(Words (&sums)[Rows][4], const uint8_t* const (&x)[Rows], const int64_t* offsets,
                         const int32_t* weights) {
  Words columns[4];
  SERRATE_UNROLL for (int vector = 0; vector < 4; ++vector) columns[vector] = load_words(weights + vector * lanes);
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    const auto tap = [&](int k) HWY_ATTR { return load_words(reinterpret_cast<const int32_t*>(x[row] + offsets[k])); };
    Words words[4];
    if constexpr (Way::group == 4) {
      interleave(tap(0), tap(1), tap(2), tap(3), words);
    } else {
      interleave(tap(0), repeated(0), tap(1), repeated(0), words);
    }
    SERRATE_UNROLL for (int vector = 0; vector < 4; ++vector) {
      sums[row][vector] = Way::add_products(sums[row][vector], words[vector], columns[vector]);
    }
  }
}

template <class Way>
void multiply_depthwise(const BytePanel& panel) {
  const auto count = std::ssize(panel.starts);
  for (int64_t first = 0; first < count; first += depthwise_height) {
    const Interval rows{first, std::min(first + depthwise_height, count)};
    const uint8_t* x[depthwise_height];
    find_rows(x, panel, rows);
    Words sums[depthwise_height][4];
    SERRATE_UNROLL for (auto& row : sums) { SERRATE_UNROLL for (Words& sum : row) sum = repeated(0); }
    const auto* weights = reinterpret_cast<const int32_t*>(panel.weights);
    for (size_t tap = 0; tap < panel.offsets.size(); tap += Way::group, weights += 4 * lanes) {
      add_taps<Way>(sums, x, &panel.offsets[tap], weights);
    }
    SERRATE_UNROLL for (auto& row : sums) {
      restore_order(row);
      SERRATE_UNROLL for (int vector = 0; vector < 4; ++vector) {
        row[vector] = hn::Add(row[vector], load_words(panel.results.addends + vector * lanes));
      }
    }
    write_tile(panel, rows, sums);
  }
}

template <class Way>
constexpr ByteKernel kernel_on{Way::group, lanes, most_vectors, multiply_panel<Way>, multiply_depthwise<Way>};

}  // namespace

const ByteKernel* find_byte_kernel(bool pairs) {
  if (pairs || !has_quads()) return &kernel_on<Pairs>;
  return &kernel_on<Quads>;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_byte_kernel);

const ByteKernel& byte_kernel(bool pairs) { return *HWY_DYNAMIC_DISPATCH(find_byte_kernel)(pairs); }

}  // namespace serrate::kernels
#endif
