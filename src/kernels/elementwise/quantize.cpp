#include "kernels/elementwise/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <mutex>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/loop.h"
#include "kernels/quantized/byte_arithmetic.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/quantize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

/// Quantises whole vectors to bytes, and returns how many elements that was. `lowest` is that of the bytes' type.
int64_t quantize_bytes(uint8_t* out, const float* x, int64_t count, float scale, int zero, int lowest) {
  const Floats low = splat(static_cast<float>(lowest - zero));
  const Floats high = splat(static_cast<float>(lowest + 255 - zero));
  int64_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    const Floats steps = hn::Div(load(x + done), splat(scale));
    store_low_bytes(rounded_to_bytes(steps, low, high, repeated(zero)), out + done, lanes);
  }
  return done;
}

/// The same to 16 bits.
int64_t quantize_shorts(uint16_t* out, const float* x, int64_t count, float scale, int zero, int lowest) {
  const hn::Rebind<uint16_t, FloatTag> shorts;
  const Floats low = splat(static_cast<float>(lowest - zero));
  const Floats high = hn::Add(low, splat(UINT16_MAX));
  int64_t done = 0;
  for (; done + lanes <= count; done += lanes) {
    const Floats steps = offset_within(hn::Div(load(x + done), splat(scale)), low, high);
    const Words words = hn::Add(hn::BitCast(IntegerTag(), steps), repeated(zero));
    hn::StoreU(hn::TruncateTo(shorts, hn::BitCast(hn::RebindToUnsigned<FloatTag>(), words)), shorts, out + done);
  }
  return done;
}

/// Widens `range` to hold `x`.
void widen_range(std::array<float, 2>& range, const float* x, int64_t count) {
  constexpr int chains = 4;
  Floats low[chains];
  Floats high[chains];
  SERRATE_UNROLL for (int chain = 0; chain < chains; ++chain) low[chain] = high[chain] = splat(0);
  const auto take = [&](int chain, Floats values) HWY_ATTR {
    values = hn::IfThenZeroElse(hn::IsNaN(values), values);
    low[chain] = hn::Min(low[chain], values);
    high[chain] = hn::Max(high[chain], values);
  };
  int64_t done = 0;
  for (; done + chains * lanes <= count; done += chains * lanes) {
    SERRATE_UNROLL for (int chain = 0; chain < chains; ++chain) take(chain, load(x + done + chain * lanes));
  }
  for (; done < count; done += lanes) take(0, load_first(x + done, std::min(lanes, count - done)));
  SERRATE_UNROLL for (int chain = 0; chain < chains; ++chain) {
    range = {std::min(range[0], -max_of_lanes(hn::Neg(low[chain]))), std::max(range[1], max_of_lanes(high[chain]))};
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(quantize_bytes);
HWY_EXPORT(quantize_shorts);
HWY_EXPORT(widen_range);

namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 15;

template <class T>
T saturated(float quotient, T zero) {
  const float whole = std::rint(quotient) + static_cast<float>(zero);
  constexpr auto low = static_cast<float>(std::numeric_limits<T>::lowest());
  return static_cast<T>(whole > low ? std::min(whole, static_cast<float>(std::numeric_limits<T>::max())) : low);
}

/// The scale and the zero point with which uint8 covers a range that holds 0.
std::pair<float, uint8_t> covering(const std::array<float, 2>& range) {
  const float step = range[0] == range[1] ? 1 : (range[1] - range[0]) / 255;
  return {step, saturated<uint8_t>(-range[0] / step, 0)};
}

template <class T>
void quantize_run(std::byte* const* data, const int64_t* steps, int64_t count, DType precision) {
  auto* out = reinterpret_cast<T*>(data[0]);
  const auto* x = reinterpret_cast<const float*>(data[1]);
  const auto* scale = reinterpret_cast<const float*>(data[2]);
  const auto* zero = reinterpret_cast<const T*>(data[3]);
  int64_t k = 0;
  if (!is_half(precision) && steps[0] == 1 && steps[1] == 1 && steps[2] == 0 && steps[3] == 0) {
    constexpr T lowest = std::numeric_limits<T>::lowest();
    if constexpr (sizeof(T) == 1) {
      k = HWY_DYNAMIC_DISPATCH(quantize_bytes)(reinterpret_cast<uint8_t*>(out), x, count, *scale, *zero, lowest);
    } else {
      k = HWY_DYNAMIC_DISPATCH(quantize_shorts)(reinterpret_cast<uint16_t*>(out), x, count, *scale, *zero, lowest);
    }
  }
  for (; k < count; ++k) {
    float quotient = x[k * steps[1]] / scale[k * steps[2]];
    if (precision == DType::float16) quotient = static_cast<float>(static_cast<Float16>(quotient));
    if (precision == DType::bfloat16) quotient = static_cast<float>(static_cast<BFloat16>(quotient));
    out[k * steps[0]] = saturated(quotient, zero[k * steps[3]]);
  }
}

template <class T>
void dequantize_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  using Wide = std::conditional_t<sizeof(T) < sizeof(int32_t), int32_t, int64_t>;
  auto* __restrict out = reinterpret_cast<float*>(data[0]);
  const auto* x = reinterpret_cast<const T*>(data[1]);
  const auto* scale = reinterpret_cast<const float*>(data[2]);
  const auto* zero = reinterpret_cast<const T*>(data[3]);
  if (steps[0] == 1 && steps[1] == 1 && steps[2] == 0 && steps[3] == 0) {
    for (int64_t k = 0; k < count; ++k) out[k] = static_cast<float>(Wide{x[k]} - *zero) * *scale;
    return;
  }
  for (int64_t k = 0; k < count; ++k) {
    out[k * steps[0]] = static_cast<float>(Wide{x[k * steps[1]]} - zero[k * steps[3]]) * scale[k * steps[2]];
  }
}

}  // namespace

void quantize(const Strided& out, const Strided& x, const Strided& scale, const Strided& zero, DType precision) {
  const auto run = out.dtype == DType::int8    ? quantize_run<int8_t>
                   : out.dtype == DType::uint8 ? quantize_run<uint8_t>
                   : out.dtype == DType::int16 ? quantize_run<int16_t>
                                               : quantize_run<uint16_t>;
  for_each_run(std::array{&out, &x, &scale, &zero}, [&](std::byte* const* data, const int64_t* steps, int64_t count) {
    run(data, steps, count, precision);
  });
}

void dequantize(const Strided& out, const Strided& x, const Strided& scale, const Strided& zero) {
  const bool is_whole = element_count(scale.shape) == 1 && element_count(zero.shape) == 1;
  if (is_byte(x.dtype) && is_whole && out.strides == contiguous_strides(out.shape) && x.strides == out.strides) {
    const Quantization stored{x.dtype, *scale.as<float>(),
                              x.dtype == DType::int8 ? *zero.as<int8_t>() : *zero.as<uint8_t>()};
    if (stored.scale > 0) return ByteArithmetic{.operands = {stored, stored}}(out, x, x);
  }
  const auto run = x.dtype == DType::int8     ? dequantize_run<int8_t>
                   : x.dtype == DType::uint8  ? dequantize_run<uint8_t>
                   : x.dtype == DType::int16  ? dequantize_run<int16_t>
                   : x.dtype == DType::uint16 ? dequantize_run<uint16_t>
                                              : dequantize_run<int32_t>;
  for_each_run(std::array{&out, &x, &scale, &zero},
               [&](std::byte* const* data, const int64_t* steps, int64_t count) { run(data, steps, count); });
}

void fit_quantization(const Strided& scale, const Strided& zero, const Strided& x) {
  std::array<float, 2> range{};
  std::mutex mutex;
  parallel_for(element_count(x.shape), grain, [&](int64_t begin, int64_t end) {
    std::array<float, 2> part{};
    HWY_DYNAMIC_DISPATCH(widen_range)(part, x.as<float>() + begin, end - begin);
    const std::lock_guard lock(mutex);
    range = {std::min(range[0], part[0]), std::max(range[1], part[1])};
  });
  std::tie(*scale.as<float>(), *zero.as<uint8_t>()) = covering(range);
}

std::pair<float, uint8_t> quantize_by_range(uint8_t* out, const float* x, int64_t count) {
  std::array<float, 2> range{};
  HWY_DYNAMIC_DISPATCH(widen_range)(range, x, count);
  const auto [step, zero] = covering(range);
  for (int64_t k = HWY_DYNAMIC_DISPATCH(quantize_bytes)(out, x, count, step, zero, 0); k < count; ++k) {
    out[k] = saturated(x[k] / step, zero);
  }
  return {step, zero};
}

}  // namespace serrate::kernels
#endif
