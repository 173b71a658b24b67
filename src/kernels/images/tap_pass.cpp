#include "kernels/images/tap_pass.h"

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/images/tap_pass.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

static_assert(lanes <= weight_padding);

/// So many lines share the work of laying out a vector's taps.
constexpr int64_t lines_at_once = 32;
/// Results are asked for so far ahead, since the processor's own fetching stops at each page.
constexpr int64_t floats_ahead = 512;

template <Combine How>
HWY_INLINE Floats nothing() {
  return splat(How == Combine::max ? -std::numeric_limits<float>::infinity() : 0);
}

template <Combine How>
HWY_INLINE Floats take_in(Floats result, Floats value, Floats weight) {
  if constexpr (How == Combine::sum) return hn::MulAdd(value, weight, result);
  if constexpr (How == Combine::pick) return value;
  if constexpr (How == Combine::blend) {
    const Floats mixed = hn::Add(hn::Mul(result, hn::Sub(splat(1), weight)), hn::Mul(value, weight));
    return hn::IfThenElse(hn::Eq(result, value), result, mixed);
  }
  return hn::IfThenElse(hn::Or(hn::Gt(value, result), hn::IsNaN(value)), value, result);
}

/// `Count` vectors of one place, from `done` on.
template <Combine How, int Count>
HWY_INLINE void combine_runs(const TapPass<float>& pass, float* out, int64_t start, int64_t place, int64_t done) {
  Floats results[Count];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  SERRATE_UNROLL
  for (Floats& result : results) result = nothing<How>();
  const int64_t count = How == Combine::pick ? 1 : pass.count[place];
  for (int64_t tap = 0; tap < count; ++tap) {
    const float* run = pass.in + (start + tap * pass.step * pass.inner + done);
    const Floats weight = splat(is_weighted(How) ? pass.weights[tap * pass.weight_stride + place] : 0);
    SERRATE_UNROLL
    for (int k = 0; k < Count; ++k) results[k] = take_in<How>(results[k], load(run + k * lanes), weight);
  }
  SERRATE_UNROLL
  for (int k = 0; k < Count; ++k) {
    __builtin_prefetch(out + done + k * lanes + floats_ahead, 1);
    store(results[k], out + done + k * lanes);
  }
}

/// Runs shorter than a vector.
template <Combine How>
HWY_INLINE void combine_short_runs(const TapPass<float>& pass, float* out, int64_t start, int64_t place) {
  Floats result = nothing<How>();
  for (int64_t tap = 0; tap < pass.count[place]; ++tap) {
    const float* run = pass.in + (start + tap * pass.step * pass.inner);
    const Floats weight = splat(is_weighted(How) ? pass.weights[tap * pass.weight_stride + place] : 0);
    result = take_in<How>(result, pass.limit - run >= lanes ? load(run) : load_first(run, pass.inner), weight);
  }
  store_first(result, out, pass.inner);
}

/// The lanes lie along `inner`.
template <Combine How>
void across_runs(const TapPass<float> pass) {
  for (int64_t line = 0; line < pass.outer; ++line) {
    for (int64_t place = 0; place < pass.to; ++place) {
      float* out = pass.out + (line * pass.to + place) * pass.inner;
      const int64_t start = (line * pass.from + pass.first[place] - pass.origin) * pass.inner;
      if (pass.inner < lanes) {
        combine_short_runs<How>(pass, out, start, place);
        continue;
      }
      int64_t done = 0;
      for (; done + 4 * lanes <= pass.inner; done += 4 * lanes) combine_runs<How, 4>(pass, out, start, place, done);
      // The last vector overlaps the one before it.
      for (; done < pass.inner; done += lanes) {
        combine_runs<How, 1>(pass, out, start, place, std::min(done, pass.inner - lanes));
      }
    }
  }
}

/// A vector's worth of places along the last axis. Each tap of all of them is one shuffle of neighbouring elements,
/// which is several times as quick as a gather.
struct Places {
  int64_t begin = 0;
  int64_t size = 0;
  /// The lowest first tap, and how many elements from there on hold all the others.
  int64_t base = std::numeric_limits<int64_t>::max();
  int64_t span = 0;
  int64_t most_taps = 0;
  std::array<int32_t, lanes> offsets{};
  std::array<int32_t, lanes> counts{};

  Places(const TapPass<float>& pass, int64_t start) : begin(start), size(std::min(lanes, pass.to - start)) {
    for (int64_t k = 0; k < size; ++k) base = std::min(base, pass.first[begin + k]);
    for (int64_t k = 0; k < size; ++k) {
      span = std::max(span, pass.first[begin + k] - base + 1);
      most_taps = std::max(most_taps, pass.count[begin + k]);
      offsets[k] = static_cast<int32_t>(pass.first[begin + k] - base);
      counts[k] = static_cast<int32_t>(pass.count[begin + k]);
    }
  }
};

/// Where the first taps lie within `Width` vectors. Gives the line from which on a load would pass the limit.
template <Combine How, int Width>
HWY_INLINE int64_t shuffle_lines(const TapPass<float>& pass, const Places& places, int64_t line, int64_t end) {
  const IntegerTag integers;
  const auto offsets = hn::LoadU(integers, places.offsets.data());
  const auto counts = hn::LoadU(integers, places.counts.data());
  const auto order = hn::IndicesFromVec(FloatTag(), hn::And(offsets, hn::Set(integers, lanes - 1)));
  const auto is_near = hn::RebindMask(FloatTag(), hn::Lt(offsets, hn::Set(integers, lanes)));
  const int64_t taps = How == Combine::pick ? 1 : places.most_taps;
  const int64_t room = pass.limit - pass.in - (taps - 1) * pass.step - Width * lanes;
  for (; line < end; ++line) {
    const int64_t start = line * pass.from + places.base - pass.origin;
    if (start > room) break;
    __builtin_prefetch(pass.in + std::min(start + lines_at_once * pass.from, room));
    Floats result = nothing<How>();
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* run = pass.in + (start + tap * pass.step);
      Floats value = hn::TableLookupLanes(load(run), order);
      if constexpr (Width == 2) value = hn::IfThenElse(is_near, value, hn::TableLookupLanes(load(run + lanes), order));
      const Floats weight = is_weighted(How) ? load(pass.weights + tap * pass.weight_stride + places.begin) : value;
      const auto is_tap = hn::RebindMask(FloatTag(), hn::Gt(counts, hn::Set(integers, static_cast<int32_t>(tap))));
      result = How == Combine::pick ? value : hn::IfThenElse(is_tap, take_in<How>(result, value, weight), result);
    }
    float* out = pass.out + line * pass.to + places.begin;
    places.size == lanes ? store(result, out) : store_first(result, out, places.size);
  }
  return line;
}

/// The lanes lie along the axis itself.
template <Combine How>
void along_lines(const TapPass<float> pass) {
  for (int64_t first = 0; first < pass.outer; first += lines_at_once) {
    const int64_t end = std::min(first + lines_at_once, pass.outer);
    for (int64_t begin = 0; begin < pass.to; begin += lanes) {
      const Places places(pass, begin);
      int64_t line = first;
      if (places.span <= 2 * lanes && places.most_taps <= std::numeric_limits<int32_t>::max()) {
        line = places.span <= lanes ? shuffle_lines<How, 1>(pass, places, line, end)
                                    : shuffle_lines<How, 2>(pass, places, line, end);
      }
      for (; line < end; ++line) {
        for (int64_t place = begin; place < begin + places.size; ++place) pass.compute(line, place);
      }
    }
  }
}

template <Combine How>
void run_as(const TapPass<float>& pass) {
  pass.inner == 1 ? along_lines<How>(pass) : across_runs<How>(pass);
}

}  // namespace

void run_float_pass(const TapPass<float>& pass) {
  switch (pass.combine) {
    case Combine::pick: return run_as<Combine::pick>(pass);
    case Combine::max: return run_as<Combine::max>(pass);
    case Combine::sum: return run_as<Combine::sum>(pass);
    case Combine::blend: return run_as<Combine::blend>(pass);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(run_float_pass);

void run_pass(const TapPass<float>& pass) { HWY_DYNAMIC_DISPATCH(run_float_pass)(pass); }

}  // namespace serrate::kernels
#endif
