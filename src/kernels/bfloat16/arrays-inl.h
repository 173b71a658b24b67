// Reading, rounding and writing the arrays of arrays.h in vectors. Compiled once for each target.

#if defined(SERRATE_KERNELS_ARRAYS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_ARRAYS_INL_H
#undef SERRATE_KERNELS_ARRAYS_INL_H
#else
#define SERRATE_KERNELS_ARRAYS_INL_H
#endif

#include <limits>

#include "kernels/bfloat16/arrays.h"
#include "kernels/bfloat16/tile.h"
#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the vector's attributes.

using BitsTag = hn::RebindToUnsigned<FloatTag>;
using NarrowTag = hn::Rebind<uint16_t, FloatTag>;
using Narrows = hn::Vec<NarrowTag>;

/// Reads `count` numbers or a vector's worth, and zeroes the other lanes.
HWY_INLINE Narrows load_narrows(const BFloat16* from, int64_t count) {
  const auto* bits = reinterpret_cast<const uint16_t*>(from);
  if (count >= lanes) return hn::LoadU(NarrowTag(), bits);
#if HWY_MEM_OPS_MIGHT_FAULT || defined(__SANITIZE_ADDRESS__)
  std::array<uint16_t, lanes> padded{};
  std::copy_n(bits, count, padded.data());
  return hn::LoadU(NarrowTag(), padded.data());
#else
  return hn::MaskedLoad(hn::FirstN(NarrowTag(), count), NarrowTag(), bits);
#endif
}

HWY_INLINE void store_narrows(Narrows values, BFloat16* to, int64_t count) {
  auto* bits = reinterpret_cast<uint16_t*>(to);
  if (count >= lanes) return hn::StoreU(values, NarrowTag(), bits);
#if HWY_MEM_OPS_MIGHT_FAULT || defined(__SANITIZE_ADDRESS__)
  std::array<uint16_t, lanes> padded{};
  hn::StoreU(values, NarrowTag(), padded.data());
  std::copy_n(padded.data(), count, bits);
#else
  hn::BlendedStore(values, hn::FirstN(NarrowTag(), count), NarrowTag(), bits);
#endif
}

HWY_INLINE Floats load_some(const BFloat16* from, int64_t count) {
  return hn::BitCast(FloatTag(), hn::ShiftLeft<16>(hn::PromoteTo(BitsTag(), load_narrows(from, count))));
}

/// Rounds as `round_rows` says, by the processor's instruction or to the same bits without it.
class Narrowing {
 public:
  HWY_INLINE Narrowing() : is_native_(bfloat16_products() != BFloat16Products::emulated) {}

  /// Calls `take(k, rounded)` for each vector.
  template <int Count, class Take>
  HWY_INLINE void round(const Floats (&values)[Count], const Take& take) const {
#if HWY_TARGET == HWY_AVX3
    if (HWY_LIKELY(is_native_)) {
      SERRATE_UNROLL for (int k = 0; k < Count; ++k) {
        __m256i raw;
        asm("vcvtneps2bf16 %1, %0" : "=v"(raw) : "v"(values[k].raw));
        take(k, Narrows{raw});
      }
      return;
    }
#endif
    SERRATE_UNROLL for (int k = 0; k < Count; ++k) take(k, emulated(values[k]));
  }

  HWY_INLINE Narrows round(Floats values) const {
    Narrows result = hn::Zero(NarrowTag());
    round<1>({values}, [&](int /*k*/, Narrows rounded) HWY_ATTR { result = rounded; });
    return result;
  }

  /// Reads as `load_narrows` does.
  HWY_INLINE Narrows read(const float* from, int64_t count) const { return round(load_some(from, count)); }
  static HWY_INLINE Narrows read(const BFloat16* from, int64_t count) { return load_narrows(from, count); }

  template <class T>
  HWY_INLINE void copy(BFloat16* out, const T* x, int64_t count) const {
    int64_t done = 0;
    for (; done + lanes <= count; done += lanes) store_narrows(read(x + done, lanes), out + done, lanes);
    if (done < count) store_narrows(read(x + done, count - done), out + done, count - done);
  }

 private:
  static HWY_INLINE Narrows emulated(Floats values) {
    const BitsTag words;
    const auto is_tiny = hn::Lt(hn::Abs(values), splat(std::numeric_limits<float>::min()));
    const auto bits = hn::BitCast(words, hn::IfThenElse(is_tiny, hn::And(values, splat(-0.0F)), values));
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
    const auto nearest = hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd);
    // Rounding could carry a NaN's payload into its sign, or leave none.
    const auto quiet = hn::Or(bits, hn::Set(words, 1U << 22));
    const auto chosen = hn::IfThenElse(hn::RebindMask(words, hn::IsNaN(values)), quiet, nearest);
    return hn::TruncateTo(NarrowTag(), hn::ShiftRight<16>(chosen));
  }

  [[maybe_unused]] bool is_native_;
};

/// Takes the sums of several places through the epilogue and writes them, in order. They are those of `count` channels
/// or a vector's worth. Each branch on the kind of epilogue then serves several vectors.
template <int Count>
HWY_INLINE void write_results(const LayerResults& to, const Narrowing& narrowing, Floats (&values)[Count],
                              const int64_t* places, int64_t channel, int64_t count) {
  const auto change = [&](const auto& function) HWY_ATTR {
    SERRATE_UNROLL for (int k = 0; k < Count; ++k) values[k] = function(values[k], k);
  };
  const auto add_residual = [&](const auto* residual) HWY_ATTR {
    change([&](Floats x, int k) HWY_ATTR { return hn::Add(x, load_some(residual + places[k] + channel, count)); });
  };
  if (to.shift != nullptr) {
    const Floats scale = to.scale != nullptr ? load_some(to.scale + channel, count) : splat(1);
    const Floats shift = load_some(to.shift + channel, count);
    change([&](Floats x, int /*k*/) HWY_ATTR { return hn::MulAdd(x, scale, shift); });
  }
  if (to.residual.data != nullptr) {
    to.residual.is_narrow ? add_residual(to.residual.narrow()) : add_residual(to.residual.wide());
  }
  if (to.slopes != nullptr) {
    const Floats slopes = load_some(to.slopes + channel, count);
    change([&](Floats x, int /*k*/) HWY_ATTR { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slopes), x); });
  }
  if (to.clamps) change([&](Floats x, int /*k*/) HWY_ATTR { return clamped(x, splat(to.low), splat(to.high)); });
  if (to.curve != nullptr) {
    HWY_ALIGN float held[Count * lanes];
    SERRATE_UNROLL for (int k = 0; k < Count; ++k) store(values[k], held + k * lanes);
    to.curve(held, held, Count * lanes);
    SERRATE_UNROLL for (int k = 0; k < Count; ++k) values[k] = load(held + k * lanes);
  }
  if (to.out.is_narrow) {
    BFloat16* out = to.out.narrow() + channel;
    narrowing.round(values, [&](int k, Narrows rounded) HWY_ATTR { store_narrows(rounded, out + places[k], count); });
  } else {
    float* out = to.out.wide() + channel;
    SERRATE_UNROLL for (int k = 0; k < Count; ++k) store_some(values[k], out + places[k], count);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
