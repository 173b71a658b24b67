#include "kernels/reductions/normalize.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/short_softmax.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reductions/normalize.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// The sum of `term` over a row. Float lanes hold only a short stretch each, so long rows stay accurate.
template <class Term>
HWY_INLINE double sum_over(const float* x, int64_t length, const Term& term) {
  constexpr int64_t stretch = 64 * lanes;
  double total = 0;
  for (int64_t done = 0; done < length;) {
    const int64_t end = std::min(done + stretch, length);
    Floats even = splat(0);
    Floats odd = splat(0);
    for (; done + 2 * lanes <= end; done += 2 * lanes) {
      even = hn::Add(even, term(load(x + done)));
      odd = hn::Add(odd, term(load(x + done + lanes)));
    }
    for (; done < end; done += lanes) {
      const int64_t count = std::min(lanes, end - done);
      even = hn::Add(even, first_or(term(load_first(x + done, count)), count, splat(0)));
    }
    total += sum_of_lanes(hn::Add(even, odd));
  }
  return total;
}

HWY_INLINE float largest(const float* x, int64_t length) {
  Floats most = splat(-std::numeric_limits<float>::infinity());
  int64_t done = 0;
  for (; done + lanes <= length; done += lanes) most = hn::Max(most, load(x + done));
  if (done < length) most = hn::Max(most, first_or(load_first(x + done, length - done), length - done, most));
  return max_of_lanes(most);
}

/// The logarithm of the sum of exp(x - most). The terms that are 1 are counted apart, or they would swallow small ones.
float log_of_total(const float* x, int64_t length, float most) {
  // The lanes past the row's end hold zeros.
  int64_t ones = most == 0 ? -(-length & (lanes - 1)) : 0;
  const double rest = sum_over(x, length, [&ones, most](Floats values) HWY_ATTR {
    const Floats shifted = hn::Sub(values, splat(most));
    const auto is_most = hn::Eq(shifted, splat(0));
    ones += static_cast<int64_t>(hn::CountTrue(FloatTag(), is_most));
    return hn::IfThenZeroElse(is_most, exp_of_negative(shifted));
  });
  const double excess = rest + static_cast<double>(ones - 1);
  // Either way has all the digits of a float, and `log1p` is slower.
  return static_cast<float>(excess < 0x1p-26 ? excess : std::log(1 + excess));
}

void long_softmax(float* out, const float* x, int64_t length, bool logarithm) {
  const float most = largest(x, length);
  const auto weight = [most](Floats values) HWY_ATTR { return exp_of_negative(hn::Sub(values, splat(most))); };
  if (logarithm) {
    const float log_total = log_of_total(x, length, most);
    const auto shifted = [=](Floats values)
                             HWY_ATTR { return hn::Sub(hn::Sub(values, splat(most)), splat(log_total)); };
    transform(out, length, shifted, x);
  } else {
    transform(out, length, weight, x);
    const auto share = static_cast<float>(1 / sum_over(out, length, [](Floats values) HWY_ATTR { return values; }));
    const auto scaled = [share](Floats values) HWY_ATTR { return hn::Mul(values, splat(share)); };
    transform(out, length, scaled, out);
  }
}

}  // namespace

void softmax_rows(const Blocks& out, const Blocks& x, int64_t begin, int64_t end, bool logarithm) {
  for (int64_t row = begin; row < end; ++row) {
    if (!logarithm) row = softmax_of_short_rows(out, x, row, end);
    const int64_t length = row < end ? x.axes[0].length[row] : 0;
    if (length == 0) continue;
    float* results = reinterpret_cast<float*>(out.data) + out.offset[row];
    const float* values = reinterpret_cast<const float*>(x.data) + x.offset[row];
    long_softmax(results, values, length, logarithm);
  }
}

void layer_norm_rows(float* out, const float* x, int64_t rows, int64_t length, const float* scale, const float* shift,
                     float epsilon, bool centres) {
  const double share = 1 / static_cast<double>(length);
  for (; rows > 0; --rows, out += length, x += length) {
    const auto itself = [](Floats values) HWY_ATTR { return values; };
    const float mean = centres ? static_cast<float>(share * sum_over(x, length, itself)) : 0;
    const auto square = [mean](Floats values) HWY_ATTR {
      const Floats distance = hn::Sub(values, splat(mean));
      return hn::Mul(distance, distance);
    };
    const float factor = 1 / std::sqrt(static_cast<float>(share * sum_over(x, length, square)) + epsilon);
    const auto plain = [=](Floats values) HWY_ATTR { return hn::Mul(hn::Sub(values, splat(mean)), splat(factor)); };
    const auto scaled = [=](Floats values, Floats scales) HWY_ATTR { return hn::Mul(plain(values), scales); };
    const auto moved = [=](Floats values, Floats scales, Floats shifts)
                           HWY_ATTR { return hn::MulAdd(plain(values), scales, shifts); };
    if (shift != nullptr) {
      transform(out, length, moved, x, scale, shift);
    } else if (scale != nullptr) {
      transform(out, length, scaled, x, scale);
    } else {
      transform(out, length, plain, x);
    }
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(layer_norm_rows);

namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 12;

template <class T>
double widen(T value) {
  return static_cast<Computed<T>>(value);
}

template <class T>
void plain_softmax(Line<T> out, Line<T> x, bool logarithm) {
  double most = -std::numeric_limits<double>::infinity();
  for (int64_t k = 0; k < x.length; ++k) most = std::max(most, widen(x[k]));
  double ones = 0;
  double rest = 0;
  for (int64_t k = 0; k < x.length; ++k) {
    const double shifted = widen(x[k]) - most;
    (shifted == 0 ? ones : rest) += std::exp(shifted);
  }
  const double total = ones + rest;
  const double log_total = std::log1p(rest + (ones - 1));
  for (int64_t k = 0; k < x.length; ++k) {
    const double shifted = widen(x[k]) - most;
    out[k] = static_cast<T>(logarithm ? shifted - log_total : std::exp(shifted) / total);
  }
}

template <class T>
void plain_layer_norm(T* out, const T* x, int64_t length, const T* scale, const T* shift, double epsilon,
                      bool centres) {
  double mean = 0;
  for (int64_t k = 0; k < length && centres; ++k) mean += widen(x[k]);
  mean /= static_cast<double>(length);
  double squares = 0;
  for (int64_t k = 0; k < length; ++k) squares += (widen(x[k]) - mean) * (widen(x[k]) - mean);
  const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + epsilon);
  for (int64_t k = 0; k < length; ++k) {
    const double scaled = (widen(x[k]) - mean) * factor * (scale != nullptr ? widen(scale[k]) : 1);
    out[k] = static_cast<T>(scaled + (shift != nullptr ? widen(shift[k]) : 0));
  }
}

}  // namespace

void softmax(const Blocks& out, const Blocks& x, bool logarithm) {
  const auto has_no_gaps = [](const Blocks& lines) {
    return !lines.axes[0].stride.values && lines.axes[0].stride.constant == 1;
  };
  for_line_ranges(x, [&](int64_t begin, int64_t end) {
    if (x.dtype == DType::float32 && has_no_gaps(x) && has_no_gaps(out)) {
      return HWY_DYNAMIC_DISPATCH(softmax_rows)(out, x, begin, end, logarithm);
    }
    dispatch_float(x.dtype, [&]<class T>() {
      for (int64_t line = begin; line < end; ++line) plain_softmax(Line<T>(out, line), Line<T>(x, line), logarithm);
    });
  });
}

void layer_norm(const Strided& out, const Strided& x, const std::byte* scale, const std::byte* shift, float epsilon,
                bool centres) {
  const int64_t length = x.shape[1];
  if (length == 0) return;
  parallel_for(x.shape[0], grain / length, [&](int64_t begin, int64_t end) {
    dispatch_float(x.dtype, [&]<class T>() {
      T* results = out.as<T>();
      const T* rows = x.as<T>();
      const auto* scales = reinterpret_cast<const T*>(scale);
      const auto* shifts = reinterpret_cast<const T*>(shift);
      if constexpr (std::is_same_v<T, float>) {
        HWY_DYNAMIC_DISPATCH(layer_norm_rows)
        (results + begin * length, rows + begin * length, end - begin, length, scales, shifts, epsilon, centres);
      } else {
        for (int64_t row = begin; row < end; ++row) {
          plain_layer_norm(results + row * length, rows + row * length, length, scales, shifts, epsilon, centres);
        }
      }
    });
  });
}

}  // namespace serrate::kernels
#endif
