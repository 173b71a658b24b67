// Between bytes in memory and vectors of 32-bit lanes. Compiled once for each target.

#if defined(SERRATE_KERNELS_BYTES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_BYTES_INL_H
#undef SERRATE_KERNELS_BYTES_INL_H
#else
#define SERRATE_KERNELS_BYTES_INL_H
#endif

#include "kernels/words-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

/// One byte for each lane of a vector of floats.
using LaneBytes = hn::Rebind<uint8_t, FloatTag>;

/// `count` unsigned bytes, at most one for each lane.
HWY_INLINE Words widen_bytes(const uint8_t* from, int64_t count) {
  if (count == lanes) return hn::PromoteTo(IntegerTag(), hn::LoadU(LaneBytes(), from));
#if HWY_TARGET == HWY_AVX3 && !defined(__SANITIZE_ADDRESS__)
  return hn::PromoteTo(IntegerTag(), hn::MaskedLoad(hn::FirstN(LaneBytes(), count), LaneBytes(), from));
#else
  std::array<uint8_t, lanes> padded{};
  std::copy_n(from, count, padded.data());
  return hn::PromoteTo(IntegerTag(), hn::LoadU(LaneBytes(), padded.data()));
#endif
}

/// Stores the lowest byte of each of the first `count` words.
HWY_INLINE void store_low_bytes(Words words, uint8_t* to, int64_t count) {
#if HWY_TARGET == HWY_AVX3 && !defined(__SANITIZE_ADDRESS__)
  _mm_mask_storeu_epi8(to, static_cast<__mmask16>(_bzhi_u32(0xFFFF, count)), _mm512_cvtepi32_epi8(words.raw));
#else
  const auto bytes = hn::TruncateTo(LaneBytes(), hn::BitCast(hn::RebindToUnsigned<FloatTag>(), words));
  if (count == lanes) return hn::StoreU(bytes, LaneBytes(), to);
  std::array<uint8_t, lanes> padded;
  hn::StoreU(bytes, LaneBytes(), padded.data());
  std::copy_n(padded.data(), count, to);
#endif
}

/// Adding this to a small number rounds it, ties to even, and leaves the whole number in the low bits.
constexpr float whole_offset = 0x1.8p23F;

/// Holds numbers within whole bounds, and adds `whole_offset`. NaN gives `low`.
HWY_INLINE Floats offset_within(Floats values, Floats low, Floats high) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  values = hn::Max(values, low);  // These processors give the second operand for NaN.
#else
  values = hn::IfThenElse(hn::Gt(values, low), values, low);
#endif
  return hn::Add(hn::Min(values, high), splat(whole_offset));
}

/// Words whose lowest bytes are `round(clamp(steps, low, high)) + zero`, of either signedness.
HWY_INLINE Words rounded_to_bytes(Floats steps, Floats low, Floats high, Words zero) {
  return hn::Add(hn::BitCast(IntegerTag(), offset_within(steps, low, high)), zero);
}

/// What quantising and dequantising make of numbers. The bounds count steps.
HWY_INLINE Floats rounded_to_steps(Floats values, Floats scale, Floats low, Floats high) {
  return hn::Mul(hn::Sub(offset_within(hn::Div(values, scale), low, high), splat(whole_offset)), scale);
}

/// NaN stays NaN.
HWY_INLINE Floats held_within(Floats values, Floats low, Floats high) {
  return hn::IfThenElse(hn::Lt(values, low), low, hn::IfThenElse(hn::Gt(values, high), high, values));
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
