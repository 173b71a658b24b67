// Highway 1.0 loses infinities and NaN in its portable conversions, and truncates to bfloat16. So these work on the
// bits, without branches, and the compiler vectorises them for each target.

#include "kernels/half_runs.h"

#include <bit>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/half_runs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int32_t infinite_bits = 0x7f800000;
/// The difference between the two types' exponent biases, in its place in a float.
constexpr int32_t rebias = 112 << 23;

HWY_INLINE int32_t choose_bits(bool condition, int32_t when_true, int32_t when_false) {
  const int32_t mask = -static_cast<int32_t>(condition);
  return (when_true & mask) | (when_false & ~mask);
}

}  // namespace

void from_float16(float* __restrict out, const Float16* __restrict in, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    const int32_t magnitude = in[k].bits & 0x7fff;
    const auto subnormal = std::bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
    const int32_t normal = (magnitude << 13) + choose_bits(magnitude >= 0x7c00, 2 * rebias, rebias);
    out[k] = std::bit_cast<float>(choose_bits(magnitude < 0x400, subnormal, normal) | (in[k].bits & 0x8000) << 16);
  }
}

void from_bfloat16(float* __restrict out, const BFloat16* __restrict in, int64_t count) {
  for (int64_t k = 0; k < count; ++k) out[k] = std::bit_cast<float>(uint32_t{in[k].bits} << 16);
}

void to_float16(Float16* __restrict out, const float* __restrict in, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    const auto bits = std::bit_cast<int32_t>(in[k]);
    const int32_t magnitude = bits & 0x7fffffff;
    // A sum with 1/2 has steps of 2^-24, which are those of a subnormal float16.
    const int32_t subnormal = std::bit_cast<int32_t>(std::bit_cast<float>(magnitude) + 0.5F) - (126 << 23);
    const int32_t normal = (magnitude - rebias + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const int32_t finite = choose_bits(magnitude < 113 << 23, subnormal, choose_bits(normal < 0x7c00, normal, 0x7c00));
    out[k].bits = static_cast<uint16_t>(choose_bits(magnitude > infinite_bits, 0x7e00, finite) | (bits >> 16 & 0x8000));
  }
}

void to_bfloat16(BFloat16* __restrict out, const float* __restrict in, int64_t count) {
  for (int64_t k = 0; k < count; ++k) {
    const auto bits = std::bit_cast<uint32_t>(in[k]);
    const uint32_t magnitude = bits & 0x7fffffff;
    const auto rounded = static_cast<int32_t>((magnitude + 0x7fff + (magnitude >> 16 & 1)) >> 16);
    out[k].bits =
        static_cast<uint16_t>(choose_bits(magnitude > infinite_bits, 0x7fc0, rounded) | (bits >> 16 & 0x8000));
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(from_float16);
HWY_EXPORT(from_bfloat16);
HWY_EXPORT(to_float16);
HWY_EXPORT(to_bfloat16);

void convert_half_run(float* out, const Float16* in, int64_t count) {
  HWY_DYNAMIC_DISPATCH(from_float16)(out, in, count);
}
void convert_half_run(float* out, const BFloat16* in, int64_t count) {
  HWY_DYNAMIC_DISPATCH(from_bfloat16)(out, in, count);
}
void convert_half_run(Float16* out, const float* in, int64_t count) {
  HWY_DYNAMIC_DISPATCH(to_float16)(out, in, count);
}
void convert_half_run(BFloat16* out, const float* in, int64_t count) {
  HWY_DYNAMIC_DISPATCH(to_bfloat16)(out, in, count);
}

}  // namespace serrate::kernels
#endif
