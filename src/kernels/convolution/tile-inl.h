// The register tiles of the convolutions, and how their sums are written. Compiled once for each target.

#if defined(SERRATE_KERNELS_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_TILE_INL_H
#undef SERRATE_KERNELS_TILE_INL_H
#else
#define SERRATE_KERNELS_TILE_INL_H
#endif

#include <array>
#include <utility>

#include "kernels/epilogue.h"
#include "kernels/intervals.h"
#include "kernels/simd-inl.h"

#undef SERRATE_UNROLL_ROWS
#define SERRATE_UNROLL_ROWS _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

// The sums, one row of vectors and one broadcast fill the 32 or 16 registers.
constexpr int most_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int most_rows = 12;
constexpr int64_t line_floats = 16;

/// Tiles have an even number of rows, which halves their variants.
constexpr int64_t tile_rows(int64_t vectors) { return std::min<int64_t>(most_rows, 6 * most_vectors / vectors); }

/// The width in vectors of the panels into which so many columns are cut. The last may be narrower.
constexpr int64_t panel_vectors(int64_t columns, int64_t most = most_vectors) {
  const int64_t vectors = divide_up(columns, lanes);
  return divide_up(vectors, divide_up(vectors, most));
}

/// A stride for arrays of so many floats. An odd number of lines spreads them over the cache's sets.
constexpr int64_t spread(int64_t count) { return (divide_up(count, line_floats) | 1) * line_floats; }

HWY_INLINE Floats load_some(const float* from, int64_t count) {
  return count >= lanes ? load(from) : load_first(from, count);
}

HWY_INLINE void store_some(Floats values, float* to, int64_t count) {
  count >= lanes ? store(values, to) : store_first(values, to, count);
}

template <int Rows, int Vectors>
struct Sums {
  Floats values[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.

  HWY_INLINE Sums() {
    SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) {
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) values[row][vector] = splat(0);
    }
  }

  /// Adds `factor(row)` times the vectors at `columns` to each row.
  template <class Factor>
  HWY_INLINE void add(const float* columns, const Factor& factor) {
    Floats loaded[Vectors];  // NOLINT(modernize-avoid-c-arrays)
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) loaded[vector] = load(columns + vector * lanes);
    SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) {
      const Floats repeated = splat(factor(row));
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        values[row][vector] = hn::MulAdd(repeated, loaded[vector], values[row][vector]);
      }
    }
  }

  /// Row after row.
  HWY_INLINE void store_to(float* out) const {
    SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) {
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        store(values[row][vector], out + (row * Vectors + vector) * lanes);
      }
    }
  }
};

template <template <int, int> class Tile, int... Shapes>
constexpr auto tile_table(std::integer_sequence<int, Shapes...> /*shapes*/) {
  constexpr int heights = most_rows / 2;
  return std::array{
      &Tile<std::min<int>(Shapes % heights * 2 + 2, tile_rows(Shapes / heights + 1)), Shapes / heights + 1>::run...};
}

/// `Tile<Rows, Vectors>::run` for at least so many rows.
template <template <int, int> class Tile>
HWY_INLINE auto find_tile(int64_t rows, int64_t vectors) {
  static constexpr auto tiles = tile_table<Tile>(std::make_integer_sequence<int, most_rows / 2 * most_vectors>());
  return tiles[(vectors - 1) * (most_rows / 2) + (rows - 1) / 2];
}

/// NaN stays NaN.
HWY_INLINE Floats clamped(Floats values, Floats low, Floats high) {
  // There, these give their second operand if either is NaN.
  if (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2) return hn::Min(high, hn::Max(low, values));
  values = hn::IfThenElse(hn::Lt(values, low), low, values);
  return hn::IfThenElse(hn::Gt(values, high), high, values);
}

/// Takes sums through an `Epilogue`, but for its curve, without leaving the registers.
class ResultWriter {
 public:
  /// For `count` channels side by side, or as many as a vector holds.
  HWY_INLINE ResultWriter(const Epilogue& epilogue, int64_t channel, int64_t count)
      : scale_(load_some(&epilogue.scale[channel], count)),
        shift_(load_some(&epilogue.shift[channel], count)),
        slopes_(epilogue.slopes.empty() ? scale_ : load_some(&epilogue.slopes[channel], count)),
        low_(splat(epilogue.low)),
        high_(splat(epilogue.high)),
        leaks_(!epilogue.slopes.empty()),
        clamps_(epilogue.clamps()) {}

  /// For one channel in all lanes.
  HWY_INLINE ResultWriter(const Epilogue& epilogue, int64_t channel)
      : scale_(splat(epilogue.scale[channel])),
        shift_(splat(epilogue.shift[channel])),
        slopes_(epilogue.slopes.empty() ? scale_ : splat(epilogue.slopes[channel])),
        low_(splat(epilogue.low)),
        high_(splat(epilogue.high)),
        leaks_(!epilogue.slopes.empty()),
        clamps_(epilogue.clamps()) {}

  HWY_INLINE Floats scaled(Floats sums) const { return hn::MulAdd(sums, scale_, shift_); }

  HWY_INLINE Floats activated(Floats values) const {
    if (leaks_) values = hn::IfThenElse(hn::Lt(values, splat(0)), hn::Mul(values, slopes_), values);
    return clamps_ ? clamped(values, low_, high_) : values;
  }

  /// Writes `count` results from `place` on, or a whole vector.
  HWY_INLINE void write(Floats sums, const LayerData& data, int64_t place, int64_t count) const {
    Floats values = scaled(sums);
    if (data.residual != nullptr) values = hn::Add(values, load_some(data.residual + place, count));
    store_some(activated(values), data.out + place, count);
  }

 private:
  Floats scale_;
  Floats shift_;
  Floats slopes_;
  Floats low_;
  Floats high_;
  bool leaks_;
  bool clamps_;
};

/// Asks for the lines that a tile will add and write, so that they arrive while it multiplies.
HWY_INLINE void prefetch_results(const LayerData& data, int64_t place, int64_t count) {
  for (int64_t done = 0; done < count; done += line_floats) {
    __builtin_prefetch(data.out + place + done, 1, 2);
    if (data.residual != nullptr) __builtin_prefetch(data.residual + place + done, 0, 2);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
