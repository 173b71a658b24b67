#include "kernels/reductions/vector_folds.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "kernels/reductions/fold.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reductions/vector_folds.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

using DoubleTag = hn::ScalableTag<double>;
using Doubles = hn::Vec<DoubleTag>;
constexpr int64_t double_lanes = hn::MaxLanes(DoubleTag());
/// Independent sums hide the latency of an addition.
constexpr int chains = 4;

HWY_INLINE Doubles load_wide(const double* from) { return hn::LoadU(DoubleTag(), from); }
HWY_INLINE Doubles load_wide(const float* from) {
  return hn::PromoteTo(DoubleTag(), hn::LoadU(hn::Rebind<float, DoubleTag>(), from));
}

/// Whether a load can leave out the lanes past the end of a row, rather than branch on its length.
#if HWY_MEM_OPS_MIGHT_FAULT || defined(__SANITIZE_ADDRESS__)
constexpr bool has_masked_loads = false;
#else
constexpr bool has_masked_loads = true;
#endif

/// Reads `count` elements, at most a vector's, and sets the other lanes to `fill`.
template <class Tag, class T>
HWY_INLINE hn::Vec<Tag> load_or(Tag tag, const T* from, int64_t count, T fill) {
  if constexpr (has_masked_loads) {
    const auto wanted = hn::FirstN(tag, count);
    return hn::IfThenElse(wanted, hn::MaskedLoad(wanted, tag, from), hn::Set(tag, fill));
  }
  std::array<T, hn::MaxLanes(Tag())> padded;
  padded.fill(fill);
  std::copy_n(from, count, padded.data());
  return hn::LoadU(tag, padded.data());
}

[[maybe_unused]] HWY_INLINE Doubles load_wide(const double* from, int64_t count) {
  return load_or(DoubleTag(), from, count, 0.0);
}
[[maybe_unused]] HWY_INLINE Doubles load_wide(const float* from, int64_t count) {
  return hn::PromoteTo(DoubleTag(), load_or(hn::Rebind<float, DoubleTag>(), from, count, 0.0F));
}

template <class T>
double sum_along(const std::byte* in, int64_t count, double /*identity*/) {
  constexpr int64_t stride = chains * double_lanes;
  // Rounding errors pile up along a chain, so none is longer than NumPy's.
  constexpr int64_t longest_chain = 16;
  const T* values = reinterpret_cast<const T*>(in);
  Doubles total = hn::Zero(DoubleTag());
  int64_t done = 0;
  while (done + stride <= count) {
    Doubles sums[chains];
    SERRATE_UNROLL for (Doubles& sum : sums) sum = hn::Zero(DoubleTag());
    for (const int64_t end = std::min(count, done + longest_chain * stride); done + stride <= end; done += stride) {
      SERRATE_UNROLL for (int k = 0; k < chains; ++k) sums[k] =
          hn::Add(sums[k], load_wide(values + done + k * double_lanes));
    }
    total = hn::Add(total, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  Doubles rest = hn::Zero(DoubleTag());
  if constexpr (has_masked_loads) {
    SERRATE_UNROLL for (int k = 0; k < chains; ++k) {
      const int64_t start = std::min(done + k * double_lanes, count);
      rest = hn::Add(rest, load_wide(values + start, std::min(count - start, double_lanes)));
    }
    done = count;
  }
  for (; done + double_lanes <= count; done += double_lanes) rest = hn::Add(rest, load_wide(values + done));
  double tail = 0;
  for (; done < count; ++done) tail += values[done];
  return hn::GetLane(hn::SumOfLanes(DoubleTag(), hn::Add(total, rest))) + tail;
}

struct Sum {
  static HWY_INLINE Doubles of(Doubles total, Doubles value) { return hn::Add(total, value); }
  static HWY_INLINE double of(double total, double value) { return total + value; }
};

template <bool Largest>
struct Extreme {
  static HWY_INLINE Doubles of(Doubles best, Doubles value) {
    return hn::IfThenElse(hn::Or(Largest ? hn::Gt(value, best) : hn::Lt(value, best), hn::IsNaN(value)), value, best);
  }
  static HWY_INLINE double of(double best, double value) {
    return (Largest ? value > best : value < best) || __builtin_isnan(value) != 0 ? value : best;
  }
};

/// Folds `Runs` runs, `jump` elements apart, in their order.
template <class Fold, int Runs, class T>
HWY_INLINE void fold_group(double* totals, const T* values, int64_t count, int64_t jump) {
  int64_t done = 0;
  for (; done + double_lanes <= count; done += double_lanes) {
    Doubles total = load_wide(totals + done);
    SERRATE_UNROLL for (int run = 0; run < Runs; ++run) total = Fold::of(total, load_wide(values + run * jump + done));
    hn::StoreU(total, DoubleTag(), totals + done);
  }
  for (; done < count; ++done) {
    double total = totals[done];
    SERRATE_UNROLL for (int run = 0; run < Runs; ++run) total = Fold::of(total, values[run * jump + done]);
    totals[done] = total;
  }
}

/// Several runs at a time share each load and store of the totals, and keep more reads of main memory in flight.
template <class Fold, class T>
void fold_across(double* totals, const std::byte* in, int64_t count, int64_t runs, int64_t jump) {
  constexpr int group = 8;
  const T* values = reinterpret_cast<const T*>(in);
  jump /= int64_t{sizeof(T)};
  int64_t run = 0;
  for (; run + group <= runs; run += group) fold_group<Fold, group>(totals, values + run * jump, count, jump);
  for (; run < runs; ++run) fold_group<Fold, 1>(totals, values + run * jump, count, jump);
}

/// Of at least one element. It is NaN if any is.
template <class T, bool Largest>
HWY_INLINE T extreme(const T* values, int64_t count) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t width = hn::MaxLanes(hn::ScalableTag<T>());
  auto has_nan = hn::FirstN(tag, 0);
  const auto better = [&](auto best, auto one, auto other) HWY_ATTR {
    if constexpr (std::is_floating_point_v<T>) has_nan = hn::Or(has_nan, hn::Or(hn::IsNaN(one), hn::IsNaN(other)));
    return Largest ? hn::Max(best, hn::Max(one, other)) : hn::Min(best, hn::Min(one, other));
  };
  auto best = hn::Set(tag, values[0]);
  if (count <= 2 * width) {
    const int64_t half = count / 2;
    best = better(best, load_or(tag, values, half, values[0]), load_or(tag, values + half, count - half, values[0]));
  } else {
    // The last vectors overlap the ones before, which changes no extreme.
    auto second = better(best, hn::LoadU(tag, values + count - 2 * width), hn::LoadU(tag, values + count - width));
    for (int64_t done = 0; done + 2 * width < count; done += 2 * width) {
      const auto next = better(best, hn::LoadU(tag, values + done), hn::LoadU(tag, values + done + width));
      best = second;
      second = next;
    }
    best = Largest ? hn::Max(best, second) : hn::Min(best, second);
  }
  if (!hn::AllFalse(tag, has_nan)) return std::numeric_limits<T>::quiet_NaN();
  return hn::GetLane(Largest ? hn::MaxOfLanes(tag, best) : hn::MinOfLanes(tag, best));
}

template <class Total, class T, bool Largest>
Total extreme_along(const std::byte* in, int64_t count, Total identity) {
  return count > 0 ? extreme<T, Largest>(reinterpret_cast<const T*>(in), count) : identity;
}

/// The first position of a value that is there, unless another thread writes to the line meanwhile.
template <class T>
HWY_INLINE int64_t find(const T* values, int64_t count, T wanted) {
  const hn::ScalableTag<T> tag;
  constexpr int64_t width = hn::MaxLanes(hn::ScalableTag<T>());
  if (std::not_equal_to<T>()(wanted, wanted)) {
    return std::find_if(values, values + count - 1, [](T value) { return std::isnan(value); }) - values;
  }
  int64_t done = 0;
  for (; done + width < count; done += width) {
    const auto found = hn::Eq(hn::LoadU(tag, values + done), hn::Set(tag, wanted));
    if (!hn::AllFalse(tag, found)) return done + hn::FindFirstTrue(tag, found);
  }
  const auto last = load_or(tag, values + done, count - done, wanted);
  return std::min(done + hn::FindFirstTrue(tag, hn::Eq(last, hn::Set(tag, wanted))), count - 1);
}

/// Finds the stretch that holds the extreme, and then searches only that.
template <class T, bool Largest>
int64_t extreme_position(const std::byte* in, int64_t count) {
  constexpr int64_t stretch = 512;
  const T* values = reinterpret_cast<const T*>(in);
  T best{};
  int64_t found = 0;
  for (int64_t start = 0; start < count && std::equal_to<T>()(best, best); start += stretch) {
    const T value = extreme<T, Largest>(values + start, std::min(stretch, count - start));
    if (start > 0 && (Largest ? value <= best : value >= best)) continue;
    best = value;
    found = start;
  }
  return count > 0 ? found + find(values + found, std::min(stretch, count - found), best) : -1;
}

template <class T>
int64_t integer_sum(const std::byte* in, int64_t count, int64_t /*identity*/) {
  // Borrowed memory may spell true with any byte but zero.
  using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;
  uint64_t total = 0;
  for (int64_t k = 0; k < count; ++k) total += static_cast<T>(reinterpret_cast<const Stored*>(in)[k]);
  return static_cast<int64_t>(total);
}

template <bool Largest>
uint64_t extreme_byte(const std::byte* in, int64_t count, uint64_t identity) {
  auto best = static_cast<std::byte>(identity);
  for (int64_t k = 0; k < count; ++k) best = Largest ? std::max(best, in[k]) : std::min(best, in[k]);
  return static_cast<uint64_t>(best);
}

template <class T>
Along<int64_t> integer_fold(Reduction reduction) {
  if (reduction == Reduction::min) return extreme_along<int64_t, T, false>;
  if (reduction == Reduction::max) return extreme_along<int64_t, T, true>;
  return reduction == Reduction::product ? nullptr : integer_sum<T>;
}

template <class T>
VectorFolds folds_of(Reduction reduction) {
  switch (reduction) {
    case Reduction::product: return {};
    case Reduction::min: return {extreme_along<double, T, false>, fold_across<Extreme<false>, T>};
    case Reduction::max: return {extreme_along<double, T, true>, fold_across<Extreme<true>, T>};
    default: return {sum_along<T>, fold_across<Sum, T>};
  }
}

#if HWY_TARGET == HWY_AVX3 && !defined(__SANITIZE_ADDRESS__)
/// The longest row that `short_sums` takes.
constexpr int64_t short_length = 4 * double_lanes;

/// Sums as many short rows as a vector has lanes. Masks take the place of branches, which rows of random lengths would
/// mispredict, and the rows share the shuffles that add up their lanes.
HWY_INLINE Doubles short_sums(const float* values, const int64_t* starts, const int64_t* lengths) {
  const hn::Half<FloatTag> half;
  Doubles sums[double_lanes];
  SERRATE_UNROLL for (int64_t row = 0; row < double_lanes; ++row) {
    const float* first = values + starts[row];
    const uint64_t wanted = (uint64_t{1} << lengths[row]) - 1;
    __builtin_prefetch(first + 512);
    const auto part = [&](int64_t index) HWY_ATTR {
      const decltype(hn::FirstN(half, 0)) mask{static_cast<uint8_t>(wanted >> (index * double_lanes))};
      return hn::PromoteTo(DoubleTag(), hn::MaskedLoad(mask, half, first + index * double_lanes));
    };
    sums[row] = hn::Add(hn::Add(part(0), part(1)), hn::Add(part(2), part(3)));
  }
  SERRATE_UNROLL for (int64_t count = double_lanes / 2; count > 0; count /= 2) {
    SERRATE_UNROLL for (int64_t k = 0; k < count; ++k) {
      sums[k] = hn::Add(hn::ConcatEven(DoubleTag(), sums[2 * k + 1], sums[2 * k]),
                        hn::ConcatOdd(DoubleTag(), sums[2 * k + 1], sums[2 * k]));
    }
  }
  return sums[0];
}

/// Does the rows from `first` on if they are short, have tables and fill a vector of results. Says how many it did.
HWY_INLINE int64_t sum_group(const Blocks& out, const Blocks& in, int64_t first, int64_t end, bool averages) {
  const int64_t* lengths = in.axes[0].length.values.get();
  const int64_t* starts = in.offset.values.get();
  if (first + double_lanes > end || lengths == nullptr || starts == nullptr || out.offset.step != 1) return 0;
  const hn::RebindToSigned<DoubleTag> whole;
  const auto counts = hn::LoadU(whole, lengths + first);
  if (!hn::AllFalse(whole, hn::Gt(counts, hn::Set(whole, short_length)))) return 0;
  Doubles sums = short_sums(reinterpret_cast<const float*>(in.data), starts + first, lengths + first);
  if (averages) sums = hn::Div(sums, hn::ConvertTo(DoubleTag(), counts));
  const hn::Half<FloatTag> half;
  hn::StoreU(hn::DemoteTo(half, sums), half, reinterpret_cast<float*>(out.data) + out.offset[first]);
  return double_lanes;
}
#else
HWY_INLINE int64_t sum_group(const Blocks& /*out*/, const Blocks& /*in*/, int64_t /*first*/, int64_t /*end*/,
                             bool /*averages*/) {
  return 0;
}
#endif

}  // namespace

Along<int64_t> find_signed_fold(Reduction reduction, DType in) {
  if (in == DType::boolean) return reduction == Reduction::sum ? integer_sum<bool> : nullptr;
  if (in == DType::int32) return integer_fold<int32_t>(reduction);
  return in == DType::int64 ? integer_fold<int64_t>(reduction) : nullptr;
}

Along<uint64_t> find_unsigned_fold(Reduction reduction, DType in) {
  if (in != DType::boolean && in != DType::uint8) return nullptr;
  return reduction == Reduction::min ? extreme_byte<false> : reduction == Reduction::max ? extreme_byte<true> : nullptr;
}

Search find_search(DType dtype, bool largest) {
  switch (dtype) {
    case DType::int32: return largest ? extreme_position<int32_t, true> : extreme_position<int32_t, false>;
    case DType::int64: return largest ? extreme_position<int64_t, true> : extreme_position<int64_t, false>;
    case DType::float32: return largest ? extreme_position<float, true> : extreme_position<float, false>;
    case DType::float64: return largest ? extreme_position<double, true> : extreme_position<double, false>;
    default: return nullptr;
  }
}

VectorFolds find_folds(Reduction reduction, DType in) {
  return in == DType::float32   ? folds_of<float>(reduction)
         : in == DType::float64 ? folds_of<double>(reduction)
                                : VectorFolds();
}

int64_t sum_float_rows(const Blocks& out, const Blocks& in, int64_t begin, int64_t end, bool averages) {
  auto* results = reinterpret_cast<float*>(out.data);
  const auto* values = reinterpret_cast<const float*>(in.data);
  const PerBlock& lengths = in.axes[0].length;
  while (begin < end && lengths[begin] <= fold_width) {
    if (const int64_t done = sum_group(out, in, begin, end, averages)) {
      begin += done;
      continue;
    }
    const int64_t length = lengths[begin];
    const float* row = length > 0 ? values + in.offset[begin] : values;
    const double sum = sum_along<float>(reinterpret_cast<const std::byte*>(row), length, 0);
    results[out.offset[begin++]] = static_cast<float>(averages ? sum / static_cast<double>(length) : sum);
  }
  return begin;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_folds);
HWY_EXPORT(find_signed_fold);
HWY_EXPORT(find_unsigned_fold);
HWY_EXPORT(find_search);
HWY_EXPORT(sum_float_rows);

Along<int64_t> signed_fold(Reduction reduction, DType in) {
  return HWY_DYNAMIC_DISPATCH(find_signed_fold)(reduction, in);
}
Along<uint64_t> unsigned_fold(Reduction reduction, DType in) {
  return HWY_DYNAMIC_DISPATCH(find_unsigned_fold)(reduction, in);
}
Search vector_search(DType dtype, bool largest) { return HWY_DYNAMIC_DISPATCH(find_search)(dtype, largest); }

VectorFolds vector_folds(Reduction reduction, DType in) { return HWY_DYNAMIC_DISPATCH(find_folds)(reduction, in); }

int64_t sum_rows(const Blocks& out, const Blocks& in, int64_t begin, int64_t end, bool averages) {
  return HWY_DYNAMIC_DISPATCH(sum_float_rows)(out, in, begin, end, averages);
}

}  // namespace serrate::kernels
#endif
