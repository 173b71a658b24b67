#include "kernels/sequences/rotary.h"

#include <algorithm>

#include "base/parallel.h"

namespace serrate::kernels {
namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 14;

/// The second element of a pair finds its angle `further` places after that of the first.
template <class T, int64_t Step>
void rotate_head(T* __restrict out, const T* x, const T* cosines, const T* sines, int64_t pairs, int64_t further) {
  const int64_t apart = Step == 1 ? pairs : 1;
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const T first = x[pair * Step];
    const T second = x[pair * Step + apart];
    out[pair * Step] = first * cosines[pair] - second * sines[pair];
    out[pair * Step + apart] = first * sines[pair + further] + second * cosines[pair + further];
  }
}

template <class T>
void rotate(const Strided& out, const Strided& x, const Strided& cosines, const Strided& sines, Pairing pairing) {
  const int64_t width = x.shape[3];
  const int64_t further = pairing == Pairing::halves_with_own_angles ? cosines.shape[2] / 2 : 0;
  const int64_t pairs = cosines.shape[2] - further;
  const int64_t tokens = cosines.shape[0] * cosines.shape[1];
  const auto rotate_one = pairing == Pairing::neighbours ? rotate_head<T, 2> : rotate_head<T, 1>;
  parallel_for(element_count(x.shape) / width, grain / width, [&](int64_t begin, int64_t end) {
    for (int64_t head = begin; head < end; ++head) {
      const int64_t angles = head / x.shape[2] % tokens * cosines.shape[2];
      const T* source = x.as<T>() + head * width;
      T* target = out.as<T>() + head * width;
      rotate_one(target, source, cosines.as<T>() + angles, sines.as<T>() + angles, pairs, further);
      std::copy(source + 2 * pairs, source + width, target + 2 * pairs);
    }
  });
}

}  // namespace

void rotate_pairs(const Strided& out, const Strided& x, const Strided& cosines, const Strided& sines, Pairing pairing) {
  if (element_count(x.shape) == 0) return;
  (x.dtype == DType::float32 ? rotate<float> : rotate<double>)(out, x, cosines, sines, pairing);
}

}  // namespace serrate::kernels
