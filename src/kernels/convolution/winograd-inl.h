// Winograd's three steps in registers: from a patch to its terms, their products, and from those to results. Compiled
// once for each target.

#if defined(SERRATE_KERNELS_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_WINOGRAD_INL_H
#undef SERRATE_KERNELS_WINOGRAD_INL_H
#else
#define SERRATE_KERNELS_WINOGRAD_INL_H
#endif

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the vector's attributes.

/// Rows of one term, which lie as (vector of channels, row, lane), times a panel of weights.
struct TermProduct {
  const float* rows;
  int64_t vector_stride;
  int64_t tap_stride;
  int64_t taps;
  int64_t channels;
  const float* weights;
  /// The tile touches one of the next panel's floats every `fetch_step`, once for each unit of depth.
  const float* fetch;
  int64_t fetch_step;
};

template <int Rows, int Vectors>
struct TermTile {
  static void run(const TermProduct& product, float* out) {
    Sums<Rows, Vectors> sums;
    const float* weights = product.weights;
    const float* fetch = product.fetch;
    for (int64_t tap = 0; tap < product.taps; ++tap) {
      const float* vector = product.rows + tap * product.tap_stride;
      for (int64_t left = product.channels; left > 0; left -= lanes, vector += product.vector_stride) {
        for (const float *x = vector, *end = vector + std::min(left, lanes); x < end; ++x, weights += Vectors * lanes) {
          if constexpr (Vectors > 2) {
            __builtin_prefetch(fetch, 0, 2);
            fetch += product.fetch_step;
          }
          sums.add(weights, [&](int row) { return x[row * lanes]; });
        }
      }
    }
    sums.store_to(out);
  }
};

HWY_INLINE void to_terms(Floats& a, Floats& b, Floats& c, Floats& d) {
  const Floats second = b;
  a = hn::Sub(a, c);
  b = hn::Add(second, c);
  c = hn::Sub(c, second);
  d = hn::Sub(second, d);
}

/// `read(y, x)` gives the inputs of a patch.
template <class Read>
HWY_INLINE void write_terms(float* out, int64_t term_stride, const Read& read) {
  Floats patch[4][4];
  SERRATE_UNROLL for (int y = 0; y < 4; ++y) {
    SERRATE_UNROLL for (int x = 0; x < 4; ++x) patch[y][x] = read(y, x);
    to_terms(patch[y][0], patch[y][1], patch[y][2], patch[y][3]);
  }
  SERRATE_UNROLL for (int x = 0; x < 4; ++x) {
    to_terms(patch[0][x], patch[1][x], patch[2][x], patch[3][x]);
    SERRATE_UNROLL for (int y = 0; y < 4; ++y) store(patch[y][x], out + (y * 4 + x) * term_stride);
  }
}

HWY_INLINE void from_products(const float* products, int64_t term_stride, Floats (&results)[2][2]) {
  Floats half[2][4];
  SERRATE_UNROLL for (int x = 0; x < 4; ++x) {
    const Floats second = load(products + (4 + x) * term_stride);
    const Floats third = load(products + (8 + x) * term_stride);
    half[0][x] = hn::Add(load(products + x * term_stride), hn::Add(second, third));
    half[1][x] = hn::Sub(hn::Sub(second, third), load(products + (12 + x) * term_stride));
  }
  SERRATE_UNROLL for (int y = 0; y < 2; ++y) {
    results[y][0] = hn::Add(half[y][0], hn::Add(half[y][1], half[y][2]));
    results[y][1] = hn::Sub(hn::Sub(half[y][1], half[y][2]), half[y][3]);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
