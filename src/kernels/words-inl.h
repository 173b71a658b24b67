// Vectors of 32-bit words, for the kernels on quantised numbers. Compiled once for each target.

#if defined(SERRATE_KERNELS_WORDS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_WORDS_INL_H
#undef SERRATE_KERNELS_WORDS_INL_H
#else
#define SERRATE_KERNELS_WORDS_INL_H
#endif

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

using Words = hn::Vec<IntegerTag>;

// The sums, one row of vectors, one broadcast and one product fill the 32 or 16 registers.
constexpr int word_tile_rows = HWY_TARGET == HWY_AVX3 ? 6 : 5;
constexpr int word_tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;

HWY_INLINE Words repeated(int32_t word) { return hn::Set(IntegerTag(), word); }
HWY_INLINE Words load_words(const int32_t* from) { return hn::LoadU(IntegerTag(), from); }

/// Words of two int16.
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
/// Words of four bytes, unsigned in `a` and signed in `b`: VNNI. Highway 1.0 has no such operation, and its targets do
/// not let the compiler emit one.
struct Quads {
  static constexpr int64_t group = 4;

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

inline bool has_quads() {
  static const bool found = [] {
    unsigned a = 0;
    unsigned b = 0;
    unsigned c = 0;
    unsigned d = 0;
    if (HWY_TARGET == HWY_AVX3) return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_AVX512VNNI) != 0;
    return __get_cpuid_count(7, 1, &a, &b, &c, &d) != 0 && (a & bit_AVXVNNI) != 0;
  }();
  return found;
}
#else
using Quads = Pairs;
inline bool has_quads() { return false; }
#endif

/// A tile in registers.
template <int Rows, int Vectors>
struct WordSums {
  Words values[Rows][Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.

  HWY_INLINE WordSums() {
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) values[row][vector] = repeated(0);
    }
  }

  /// Adds the products of the word `factor(row)` with the vectors at `columns` to each row. One side is unsigned.
  template <class Way, bool SignedColumns, class Factor>
  HWY_INLINE void add(const int32_t* columns, const Factor& factor) {
    Words loaded[Vectors];  // NOLINT(modernize-avoid-c-arrays)
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) loaded[vector] =
        load_words(columns + vector * lanes);
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      const Words spread = repeated(factor(row));
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        values[row][vector] = Way::add_products(values[row][vector], SignedColumns ? spread : loaded[vector],
                                                SignedColumns ? loaded[vector] : spread);
      }
    }
  }

  /// The rows lie as far apart as those of the widest tile.
  HWY_INLINE void store_to(int32_t* out) const {
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        hn::StoreU(values[row][vector], IntegerTag(), out + (row * word_tile_vectors + vector) * lanes);
      }
    }
  }
};

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
