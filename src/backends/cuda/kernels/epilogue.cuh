#pragma once

// What a layer does to each sum, for any kernel that is compiled with `DeviceEpilogue::macros`.

#include "epilogue.h"
#include "functions.cuh"

namespace serrate::gpu {

#ifdef RESIDUAL
using Residual = RESIDUAL;
constexpr bool has_residual = true;
#else
using Residual = float;
constexpr bool has_residual = false;
#endif

/// One pack of an aligned residual, or zeros if there is none.
template <int Count>
__device__ __forceinline__ Pack<Residual, Count> load_residual(const void* residual, int64_t pack) {
  return has_residual ? static_cast<const Pack<Residual, Count>*>(residual)[pack] : Pack<Residual, Count>{};
}

/// GELU by formula 7.1.26 of Abramowitz and Stegun, whose error of 1.5e-7 no 16-bit result shows. With `erfcf` the
/// arithmetic would take longer than the memory traffic.
__device__ __forceinline__ float quick_gelu(float x) {
  const float t = __fdividef(1.0F, 1.0F + 0.2316419F * fabsf(x));
  const float series =
      t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F))));
  const float tail = 0.5F * series * __expf(-0.5F * x * x);
  return x * (x < 0 ? tail : 1.0F - tail);
}

/// The numbers of one channel.
struct Channel {
  float scale = 1;
  float shift = 0;
  float slope = 1;
};

__device__ __forceinline__ Channel load_channel(const EpilogueNumbers& numbers, int64_t index) {
  Channel channel;
  if (HAS_SCALE) channel.scale = __ldg(numbers.scale + index);
  if (HAS_SHIFT) channel.shift = __ldg(numbers.shift + index);
  if (HAS_SLOPES) channel.slope = __ldg(numbers.slopes + index);
  return channel;
}

/// `residual` is 0 where there is none.
template <class Out>
__device__ __forceinline__ Out finish(float sum, float residual, Channel channel, const EpilogueNumbers& numbers) {
  float y = sum * channel.scale + channel.shift + residual;
  if (HAS_SLOPES) y = f_prelu(y, channel.slope);
  if (HAS_CLAMP) y = y < numbers.low ? numbers.low : y > numbers.high ? numbers.high : y;
  if (CURVE == 1) y = is_half<Out> ? quick_gelu(y) : f_gelu(y);
  if (CURVE == 2) y = f_gelu_tanh(y);
  if (CURVE == 3) y = f_tanh(y);
  if (CURVE == 4) y = f_sigmoid(y);
  if (CURVE == 5) y = f_swish(y, 1.0F, 0.0F);
  if (CURVE == 6) y = f_hard_swish(y, 1.0F / 6, 0.5F);
  return convert<Out>(y);
}

}  // namespace serrate::gpu
