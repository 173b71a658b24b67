#include "kernels/reductions/fold.h"

#include <cmath>
#include <limits>

#include "base/types.h"
#include "kernels/reductions/vector_folds.h"

namespace serrate::kernels {
namespace {

template <Reduction Kind, class Total>
Total combine(Total a, Total b) {
  // Only unsigned arithmetic wraps.
  using Wrapping = std::conditional_t<std::is_integral_v<Total>, uint64_t, Total>;
  if constexpr (Kind == Reduction::sum) {
    return static_cast<Total>(static_cast<Wrapping>(a) + static_cast<Wrapping>(b));
  } else if constexpr (Kind == Reduction::product) {
    return static_cast<Total>(static_cast<Wrapping>(a) * static_cast<Wrapping>(b));
  } else {
    const bool better = Kind == Reduction::min ? b < a : b > a;
    if constexpr (std::is_floating_point_v<Total>) return better || std::isnan(b) ? b : a;
    return better ? b : a;
  }
}

template <Reduction Kind, class Total, class T>
Total fold_along(const std::byte* in, int64_t count, Total identity) {
  // Independent lanes let the compiler vectorise without reordering the arithmetic.
  constexpr int64_t width = 8;
  const T* values = reinterpret_cast<const T*>(in);
  Total total = identity;
  int64_t done = 0;
  if (count >= width) {
    std::array<Total, width> lanes;
    lanes.fill(identity);
    for (; done + width <= count; done += width) {
      for (int64_t lane = 0; lane < width; ++lane) lanes[lane] = combine<Kind, Total>(lanes[lane], values[done + lane]);
    }
    for (int64_t half = width / 2; half > 0; half /= 2) {
      for (int64_t lane = 0; lane < half; ++lane) lanes[lane] = combine<Kind, Total>(lanes[lane], lanes[lane + half]);
    }
    total = lanes[0];
  }
  for (; done < count; ++done) total = combine<Kind, Total>(total, values[done]);
  return total;
}

template <Reduction Kind, class Total, class T>
void fold_across(Total* __restrict totals, const std::byte* __restrict in, int64_t count, int64_t runs, int64_t jump) {
  for (int64_t run = 0; run < runs; ++run) {
    const T* values = reinterpret_cast<const T*>(in + run * jump);
    for (int64_t i = 0; i < count; ++i) totals[i] = combine<Kind, Total>(totals[i], values[i]);
  }
}

template <class Total, class T>
typename Folder<Total>::Loops loops_for(Reduction reduction) {
  using enum Reduction;
  switch (reduction) {
    case product: return {fold_along<product, Total, T>, fold_across<product, Total, T>};
    case min: return {fold_along<min, Total, T>, fold_across<min, Total, T>};
    case max: return {fold_along<max, Total, T>, fold_across<max, Total, T>};
    default: return {fold_along<sum, Total, T>, fold_across<sum, Total, T>};
  }
}

template <class Total>
Total identity_for(Reduction reduction, DType out) {
  if (reduction != Reduction::min && reduction != Reduction::max) return reduction == Reduction::product ? 1 : 0;
  const bool highest = reduction == Reduction::min;
  if constexpr (std::is_floating_point_v<Total>) {
    return highest ? std::numeric_limits<Total>::infinity() : -std::numeric_limits<Total>::infinity();
  } else {
    if (out == DType::boolean) return highest ? 1 : 0;
    const int64_t unused_bits = 64 - 8 * itemsize(out);
    return (highest ? std::numeric_limits<Total>::max() : std::numeric_limits<Total>::min()) >> unused_bits;
  }
}

}  // namespace

template <class Total>
Folder<Total>::Folder(Reduction reduction, DType out, DType in)
    : reduction_(reduction),
      identity_(identity_for<Total>(reduction, out)),
      widen_(converter(dtype_of<Total>(), in)),
      narrow_(converter(out, dtype_of<Total>())),
      wide_(loops_for<Total, Total>(reduction)) {
  if (in == dtype_of<Total>()) direct_ = wide_;
  if constexpr (std::is_floating_point_v<Total>) {
    if (in == DType::float32) direct_ = loops_for<Total, float>(reduction);
    const VectorFolds vector = vector_folds(reduction, in);
    if (vector.along != nullptr) direct_.along = vector.along;
    if (vector.across != nullptr) direct_.across = vector.across;
  } else if constexpr (std::is_signed_v<Total>) {
    if (const Along<Total> vector = signed_fold(reduction, in)) direct_.along = vector;
  } else {
    if (const Along<Total> vector = unsigned_fold(reduction, in)) direct_.along = vector;
  }
}

template <class Total>
Total Folder<Total>::along_converted(const std::byte* in, int64_t step, int64_t count) const {
  std::array<Total, fold_width> buffer;
  auto* converted = reinterpret_cast<std::byte*>(buffer.data());
  widen_(converted, 1, in, step, count);
  return wide_.along(converted, count, identity_);
}

template <class Total>
void Folder<Total>::across(Total* totals, const std::byte* in, int64_t step, int64_t count, int64_t runs,
                           int64_t jump) const {
  if (step == 1 && direct_.across != nullptr) return direct_.across(totals, in, count, runs, jump);
  std::array<Total, fold_width> buffer;
  for (int64_t run = 0; run < runs; ++run) {
    widen_(reinterpret_cast<std::byte*>(buffer.data()), 1, in + run * jump, step, count);
    merge(totals, buffer.data(), count);
  }
}

template <class Total>
void Folder<Total>::finish(std::byte* out, int64_t step, Total* totals, int64_t count, int64_t folded) const {
  if (reduction_ == Reduction::mean && (folded > 0 || std::is_floating_point_v<Total>)) {
    for (int64_t i = 0; i < count; ++i) totals[i] /= static_cast<Total>(folded);
  }
  narrow_(out, step, reinterpret_cast<const std::byte*>(totals), 1, count);
}

template class Folder<double>;
template class Folder<int64_t>;
template class Folder<uint64_t>;

}  // namespace serrate::kernels
