// The bits are those of Threefry-2x32 with 20 rounds (Salmon et al., 2011), which needs only sums, rotations and xor.

#include "kernels/elementwise/random.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/random.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"
// This one needs highway.h first.
#include <hwy/contrib/math/math-inl.h>

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

using BitsTag = hn::RebindToUnsigned<FloatTag>;
using RandomBits = hn::Vec<BitsTag>;

/// Each counter gives two words. A group has the first words of this many counters, and then their second ones.
constexpr int64_t group_counters = 16;
static_assert(group_counters % lanes == 0);

template <int... Rotations>
HWY_INLINE void threefry_rounds(RandomBits& a, RandomBits& b) {
  ((a = hn::Add(a, b), b = hn::Xor(hn::RotateRight<32 - Rotations>(b), a)), ...);
}

/// `groups` groups of words, from group `first` on.
void random_words(uint32_t* out, uint64_t key, int64_t first, int64_t groups) {
  const BitsTag tag;
  const auto low = static_cast<uint32_t>(key);
  const auto high = static_cast<uint32_t>(key >> 32);
  const std::array<uint32_t, 3> keys = {low, high, low ^ high ^ 0x1BD11BDAU};
  for (int64_t done = 0; done < groups * group_counters; done += lanes) {
    const auto counter = static_cast<uint64_t>(first * group_counters + done);
    RandomBits a = hn::Add(hn::Iota(tag, 0), hn::Set(tag, static_cast<uint32_t>(counter) + low));
    RandomBits b = hn::Set(tag, static_cast<uint32_t>(counter >> 32) + high);
    SERRATE_UNROLL for (uint32_t step = 1; step <= 5; ++step) {
      step % 2 == 1 ? threefry_rounds<13, 15, 26, 6>(a, b) : threefry_rounds<17, 29, 16, 24>(a, b);
      a = hn::Add(a, hn::Set(tag, keys[step % 3]));
      b = hn::Add(b, hn::Set(tag, keys[(step + 1) % 3] + step));
    }
    uint32_t* place = out + 2 * done - done % group_counters;
    hn::StoreU(a, tag, place);
    hn::StoreU(b, tag, place + group_counters);
  }
}

/// The highest bits of each word, as a fraction of 1.
template <int Bits>
HWY_INLINE Floats fraction_of(const uint32_t* words) {
  const auto whole = hn::BitCast(IntegerTag(), hn::ShiftRight<32 - Bits>(hn::LoadU(BitsTag(), words)));
  return hn::Mul(hn::ConvertTo(FloatTag(), whole), splat(1.0F / static_cast<float>(1U << Bits)));
}

void uniform_floats(float* out, const uint32_t* words, int64_t groups, float low, float width, float most) {
  for (int64_t done = 0; done < 2 * groups * group_counters; done += lanes) {
    store(hn::Min(hn::MulAdd(fraction_of<24>(words + done), splat(width), splat(low)), splat(most)), out + done);
  }
}

/// Box and Muller's transform: the two words of a counter are a radius and an angle.
void normal_floats(float* out, const uint32_t* words, int64_t groups, float mean, float deviation) {
  const FloatTag tag;
  constexpr float pi = std::numbers::pi_v<float>;
  for (int64_t done = 0; done < groups * group_counters; done += lanes) {
    const int64_t first = 2 * done - done % group_counters;
    const int64_t second = first + group_counters;
    const Floats chance = hn::Add(fraction_of<31>(words + first), splat(0x1p-32F));
    const Floats radius = hn::Mul(hn::Sqrt(hn::Abs(hn::Mul(hn::Log(tag, chance), splat(2)))), splat(deviation));
    const Floats angle = hn::MulAdd(fraction_of<24>(words + second), splat(2 * pi), splat(-pi));
    store(hn::MulAdd(radius, hn::Cos(tag, angle), splat(mean)), out + first);
    store(hn::MulAdd(radius, hn::Sin(tag, angle), splat(mean)), out + second);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(random_words);
HWY_EXPORT(uniform_floats);
HWY_EXPORT(normal_floats);

namespace {

constexpr int64_t group_words = 32;
/// The words that are made at a time, and the batches of them that are worth a thread.
constexpr int64_t batch_words = 1024;
constexpr int64_t batches_for_a_thread = 32;

/// `shape(values, words, groups)` turns each word, or each two for a double, into a value.
template <class T, class Shape>
void fill_random(const Strided& out, uint64_t key, const Shape& shape) {
  constexpr int64_t words_each = sizeof(T) / sizeof(uint32_t);
  constexpr int64_t batch_values = batch_words / words_each;
  const int64_t count = element_count(out.shape);
  parallel_for((count + batch_values - 1) / batch_values, batches_for_a_thread, [&](int64_t begin, int64_t end) {
    std::array<uint32_t, batch_words> words;
    std::array<T, batch_values> last;
    for (int64_t batch = begin; batch < end; ++batch) {
      T* place = out.as<T>() + batch * batch_values;
      const int64_t wanted = std::min(batch_values, count - batch * batch_values);
      const int64_t groups = (wanted * words_each + group_words - 1) / group_words;
      HWY_DYNAMIC_DISPATCH(random_words)(words.data(), key, batch * (batch_words / group_words), groups);
      shape(wanted == batch_values ? place : last.data(), words.data(), groups);
      if (wanted < batch_values) std::copy_n(last.data(), wanted, place);
    }
  });
}

double double_fraction(const uint32_t* words) {
  return static_cast<double>((uint64_t{words[0]} << 32 | words[1]) >> 11) * 0x1p-53;
}

/// Rounding may reach `high`, which is left out.
template <class T>
T last_before(T low, T high) {
  return low < high ? std::nextafter(high, low) : low;
}

}  // namespace

void fill_uniform(const Strided& out, uint64_t key, double low, double high) {
  if (out.dtype == DType::float32) {
    const float most = last_before(static_cast<float>(low), static_cast<float>(high));
    return fill_random<float>(out, key, [&](float* values, const uint32_t* words, int64_t groups) {
      HWY_DYNAMIC_DISPATCH(uniform_floats)
      (values, words, groups, static_cast<float>(low), static_cast<float>(high - low), most);
    });
  }
  const double most = last_before(low, high);
  fill_random<double>(out, key, [&](double* values, const uint32_t* words, int64_t groups) {
    for (int64_t k = 0; k < groups * group_words / 2; ++k) {
      values[k] = std::min(low + (high - low) * double_fraction(words + 2 * k), most);
    }
  });
}

void fill_normal(const Strided& out, uint64_t key, double mean, double deviation) {
  if (out.dtype == DType::float32) {
    return fill_random<float>(out, key, [&](float* values, const uint32_t* words, int64_t groups) {
      HWY_DYNAMIC_DISPATCH(normal_floats)
      (values, words, groups, static_cast<float>(mean), static_cast<float>(deviation));
    });
  }
  fill_random<double>(out, key, [&](double* values, const uint32_t* words, int64_t groups) {
    for (int64_t k = 0; k < groups * group_words / 2; k += 2) {
      const double radius = deviation * std::sqrt(-2 * std::log(1 - double_fraction(words + 2 * k)));
      const double angle = 2 * std::numbers::pi * double_fraction(words + 2 * k + 2);
      values[k] = mean + radius * std::cos(angle);
      values[k + 1] = mean + radius * std::sin(angle);
    }
  });
}

void choose_classes(const Strided& out, const Strided& scores, const Strided& chances) {
  const int64_t classes = scores.shape[1];
  const int64_t count = out.shape[1];
  std::vector<double> bounds(classes);
  for (int64_t row = 0; row < out.shape[0] && count > 0; ++row) {
    const double* own = scores.as<double>() + row * classes;
    double best = -std::numeric_limits<double>::infinity();
    for (int64_t k = 0; k < classes; ++k) {
      if (std::isnan(own[k])) fail(ErrorKind::value, "row {} of the log-probabilities holds NaN", row);
      best = std::max(best, own[k]);
    }
    if (std::isinf(best) && best < 0) fail(ErrorKind::value, "no class of row {} has a probability above 0", row);
    double total = 0;
    for (int64_t k = 0; k < classes; ++k) bounds[k] = total += own[k] == best ? 1 : std::exp(own[k] - best);
    for (int64_t k = row * count; k < (row + 1) * count; ++k) {
      const double point = std::min(chances.as<double>()[k] * total, std::nextafter(total, 0.0));
      out.as<int64_t>()[k] = std::ranges::upper_bound(bounds, point) - bounds.begin();
    }
  }
}

}  // namespace serrate::kernels
#endif
