#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "kernels/images/taps.h"

namespace serrate::kernels {

constexpr bool is_weighted(Combine combine) { return combine == Combine::sum || combine == Combine::blend; }

/// Unlike `a + (b - a) * weight`, this makes no NaN of an infinite `a`.
template <class T>
T blended(T a, T b, T weight) {
  return a == b ? a : a * (1 - weight) + b * weight;
}

/// One axis of `combine_taps`: from row-major (outer, from, inner) to (outer, to, inner).
template <class T>
struct TapPass {
  Combine combine;
  T* out;
  const T* in;
  /// Vectors may read up to here.
  const T* limit;
  int64_t outer;
  int64_t from;
  int64_t to;
  int64_t inner;
  /// The place on the whole axis at which `in` starts.
  int64_t origin;
  int64_t step;
  const int64_t* first;
  const int64_t* count;
  const T* weights;
  int64_t weight_stride;

  /// The `inner` results of one place, one by one.
  void compute(int64_t line, int64_t place) const {
    T* target = out + (line * to + place) * inner;
    const int64_t start = (line * from + first[place] - origin) * inner;
    if (combine == Combine::pick) {
      std::copy_n(in + start, inner, target);
    } else if constexpr (std::is_floating_point_v<T>) {
      for (int64_t k = 0; k < inner; ++k) {
        T result = combine == Combine::max ? -std::numeric_limits<T>::infinity() : 0;
        for (int64_t tap = 0; tap < count[place]; ++tap) {
          const T value = in[start + tap * step * inner + k];
          if (combine == Combine::sum) {
            result += value * weights[tap * weight_stride + place];
          } else if (combine == Combine::blend) {
            result = blended(result, value, weights[tap * weight_stride + place]);
          } else if (value > result || std::isnan(value)) {
            result = value;
          }
        }
        target[k] = result;
      }
    } else {
      // Integers are only picked or compared.
      const int64_t length = inner;
      std::fill_n(target, length, std::numeric_limits<T>::lowest());
      for (int64_t tap = 0; tap < count[place]; ++tap) {
        const T* __restrict run = in + start + tap * step * length;
        for (int64_t k = 0; k < length; ++k) target[k] = std::max(target[k], run[k]);
      }
    }
  }
};

/// In vectors. The weights must be followed by `weight_padding` more.
void run_pass(const TapPass<float>& pass);
constexpr int64_t weight_padding = 16;

template <class T>
void run_pass(const TapPass<T> pass) {
  for (int64_t line = 0; line < pass.outer; ++line) {
    if (pass.combine == Combine::pick && pass.inner == 1) {
      const int64_t start = line * pass.from - pass.origin;
      std::transform(pass.first, pass.first + pass.to, pass.out + line * pass.to,
                     [&](int64_t first) { return pass.in[start + first]; });
      continue;
    }
    for (int64_t place = 0; place < pass.to; ++place) pass.compute(line, place);
  }
}

}  // namespace serrate::kernels
