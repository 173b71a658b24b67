// A product wants a column of the weights in each lane, and a `BlockMatrix` has each column's codes side by side. So
// the columns of one panel are *staged*: transposed as 32-bit words, a slab of the depth at a time, into the cache.
// That costs less than the memory takes to deliver them. Compiled once for each target.

#if defined(SERRATE_KERNELS_STAGING_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_STAGING_INL_H
#undef SERRATE_KERNELS_STAGING_INL_H
#else
#define SERRATE_KERNELS_STAGING_INL_H
#endif

#include <cstring>

#include "base/memory.h"
#include "kernels/packed/block_methods.h"
#include "kernels/products/panel.h"
#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

constexpr int staged_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t staged_width = staged_vectors * lanes;
/// One transposition takes so many words from each line.
constexpr int unit_words = 4;
constexpr int64_t unit_bytes = unit_words * sizeof(int32_t);

HWY_INLINE void store_staged(Words words, int32_t* to) { hn::StoreU(words, IntegerTag(), to); }

/// Lane `i` of `words[j]` becomes word `j` of line `i`.
HWY_INLINE void load_unit(const std::byte* first, int64_t stride, Words (&words)[unit_words]) {
#if HWY_TARGET == HWY_SCALAR
  static_cast<void>(stride);
  for (int word = 0; word < unit_words; ++word) std::memcpy(&words[word].raw, first + word * sizeof(int32_t), 4);
#else
  // Each 128 bits of a vector are loaded from a line of their own, so no shuffle has to cross them.
  const hn::Repartition<uint8_t, IntegerTag> bytes;
  const hn::Full128<uint8_t> quarter;
  const auto piece = [&](int line) HWY_ATTR {
    return hn::LoadU(quarter, reinterpret_cast<const uint8_t*>(first) + line * stride);
  };
  Words rows[unit_words];
  SERRATE_UNROLL for (int row = 0; row < unit_words; ++row) {
#if HWY_TARGET == HWY_AVX3
    __m512i joined = _mm512_inserti32x4(_mm512_castsi128_si512(piece(row).raw), piece(row + 4).raw, 1);
    joined = _mm512_inserti32x4(_mm512_inserti32x4(joined, piece(row + 8).raw, 2), piece(row + 12).raw, 3);
    rows[row] = hn::BitCast(IntegerTag(), hn::Vec<decltype(bytes)>{joined});
#elif HWY_TARGET == HWY_AVX2
    rows[row] = hn::BitCast(IntegerTag(), hn::Combine(bytes, piece(row + 4), piece(row)));
#else
    static_cast<void>(bytes);
    rows[row] = hn::BitCast(IntegerTag(), piece(row));
#endif
  }
  const IntegerTag tag;
  const Words low[2] = {hn::InterleaveLower(tag, rows[0], rows[2]), hn::InterleaveLower(tag, rows[1], rows[3])};
  const Words high[2] = {hn::InterleaveUpper(tag, rows[0], rows[2]), hn::InterleaveUpper(tag, rows[1], rows[3])};
  words[0] = hn::InterleaveLower(tag, low[0], low[1]);
  words[1] = hn::InterleaveUpper(tag, low[0], low[1]);
  words[2] = hn::InterleaveLower(tag, high[0], high[1]);
  words[3] = hn::InterleaveUpper(tag, high[0], high[1]);
#endif
}

/// Lines of bytes that follow each other.
struct ByteLines {
  const void* data;
  int64_t stride;
  int64_t count;
};

/// What `load_unit` would read from byte `start` on, with zeros for all that lies past the end.
HWY_NOINLINE inline void copy_unit(std::byte* out, const ByteLines& lines, int64_t start) {
  std::memset(out, 0, lanes * unit_bytes);
  const int64_t size = lines.stride * lines.count;
  for (int64_t line = 0; line < lanes && start < size; ++line, start += lines.stride) {
    std::memcpy(out + line * unit_bytes, static_cast<const std::byte*>(lines.data) + start,
                std::min(unit_bytes, size - start));
  }
}

/// Calls `take(word, column, vector)` for these words of a panel's lines, in whole units. `word` counts from the first
/// that is asked for. Past its end a line runs on into the next.
template <class Take>
HWY_INLINE void transpose_words(const ByteLines lines, int64_t first_line, Interval words, const Take& take) {
  for (int64_t column = 0; column < staged_width; column += lanes) {
    const int64_t start = (first_line + column) * lines.stride + words.begin * int64_t{sizeof(int32_t)};
    const int64_t room = (lines.count - lanes + 1) * lines.stride - start - unit_bytes;
    for (int64_t word = 0; word < words.size(); word += unit_words) {
      const int64_t offset = word * int64_t{sizeof(int32_t)};
      Words unit[unit_words];
      if (HWY_LIKELY(offset <= room)) {
        load_unit(static_cast<const std::byte*>(lines.data) + start + offset, lines.stride, unit);
      } else {
        std::array<std::byte, lanes * unit_bytes> padded;
        copy_unit(padded.data(), lines, start + offset);
        load_unit(padded.data(), unit_bytes, unit);
      }
      SERRATE_UNROLL for (int next = 0; next < unit_words; ++next) take(word + next, column, unit[next]);
    }
  }
}

/// Turns a word of signed codes into one of unsigned codes that are larger by half their range.
HWY_INLINE Words sign_flips(const BlockMatrix& matrix) {
  const uint32_t flips = matrix.bits == 8 ? 0x80808080U : matrix.bits == 4 ? 0x88888888U : 0xAAAAAAAAU;
  return repeated(matrix.is_signed ? static_cast<int32_t>(flips) : 0);
}

/// The zero point of those unsigned codes, for a matrix that has only one.
inline int unsigned_zero(const BlockMatrix& matrix) {
  return matrix.zero + (matrix.is_signed ? 1 << (matrix.bits - 1) : 0);
}

/// Asks for the next panel's codes and scales at the pace at which this one's are used, so that the memory never idles.
class PanelFetcher {
 public:
  /// Fetches nothing.
  PanelFetcher() = default;
  PanelFetcher(const BlockMatrix& matrix, int64_t first_line) {
    if (first_line >= matrix.lines) return;
    codes_ = reinterpret_cast<uintptr_t>(matrix.codes + first_line * matrix.line_bytes);
    scales_ = reinterpret_cast<uintptr_t>(matrix.scales + first_line * matrix.blocks());
    step_ = unit_words * lanes * sizeof(int32_t);
    scale_step_ = divide_up(step_ * matrix.blocks() * int64_t{sizeof(float)}, matrix.line_bytes);
  }

  /// For four vectors of words.
  HWY_INLINE void advance() {
    if (step_ == 0) return;
    constexpr int cache_line = 64;
    // NOLINTBEGIN(performance-no-int-to-ptr): the addresses may lie past the end.
    SERRATE_UNROLL for (int byte = 0; byte < unit_words * lanes * int{sizeof(int32_t)}; byte += cache_line) {
      __builtin_prefetch(reinterpret_cast<const void*>(codes_ + byte), 0, 2);
    }
    __builtin_prefetch(reinterpret_cast<const void*>(scales_), 0, 2);
    // NOLINTEND(performance-no-int-to-ptr)
    codes_ += step_;
    scales_ += scale_step_;
  }

 private:
  uintptr_t codes_ = 0;
  uintptr_t scales_ = 0;
  int64_t step_ = 0;
  int64_t scale_step_ = 0;
};

/// The rows of a panel's width that the scales, or the zero points, of all blocks take. They are staged in whole units.
inline int64_t staged_blocks(const BlockMatrix& matrix) {
  return round_up(matrix.blocks(), unit_bytes * 8 / matrix.bits);
}

inline void stage_floats(float* out, const float* floats, const BlockMatrix& matrix, int64_t first_line) {
  const int64_t blocks = matrix.blocks();
  transpose_words({floats, blocks * int64_t{sizeof(float)}, matrix.lines}, first_line, {0, blocks},
                  [out](int64_t block, int64_t column, Words words)
                      HWY_ATTR { store(hn::BitCast(FloatTag(), words), out + block * staged_width + column); });
}

/// As unsigned codes, one to a word.
inline void stage_packed_zeros(int32_t* out, const BlockMatrix& matrix, int64_t first_line) {
  const int bits = matrix.bits;
  const int64_t blocks = matrix.blocks();
  const int64_t per_word = 32 / bits;
  const Words flips = sign_flips(matrix);
  transpose_words({matrix.packed_zeros, matrix.zero_bytes(), matrix.lines}, first_line,
                  {0, divide_up(blocks, per_word)}, [&](int64_t word, int64_t column, Words codes) HWY_ATTR {
                    codes = hn::Xor(codes, flips);
                    for (int64_t block = word * per_word; block < std::min((word + 1) * per_word, blocks); ++block) {
                      store_staged(hn::And(codes, repeated((1 << bits) - 1)), out + block * staged_width + column);
                      codes = hn::ShiftRightSame(codes, bits);
                    }
                  });
}

/// Cuts one allocation into arrays of 32-bit elements, each from a cache line on.
template <size_t Count>
class StagingMemory {
 public:
  explicit StagingMemory(const std::array<int64_t, Count>& counts) {
    int64_t size = 0;
    for (size_t part = 0; part < Count; ++part) {
      starts_[part] = size;
      size += round_up(counts[part] * int64_t{sizeof(float)}, 64);
    }
    memory_ = allocate(size);
  }

  template <class T>
  T* part(size_t index) const {
    return reinterpret_cast<T*>(memory_.get() + starts_[index]);
  }

 private:
  Bytes memory_;
  std::array<int64_t, Count> starts_{};
};

/// Shares a layer out to threads: `body(rows, panels)`.
inline void for_each_part(const BlockLayer& layer, int64_t tile_rows, FunctionRef<void(Interval, Interval)> body) {
  // Staging a panel costs as much as multiplying it with a few rows, so many should share it.
  constexpr int64_t block_rows = 192;
  constexpr int64_t thread_products = 1 << 18;
  for_each_block({.rows = layer.rows,
                  .tile_rows = tile_rows,
                  .block_rows = block_rows,
                  .panels = divide_up(layer.columns, staged_width),
                  .threads = layer.rows * layer.depth * layer.columns / thread_products},
                 body);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
