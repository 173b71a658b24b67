#include "kernels/reductions/short_softmax.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/parallel.h"
#include "kernels/intervals.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reductions/short_softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr float lowest = -std::numeric_limits<float>::infinity();
/// A row of up to this length stays in registers, and takes no branch on its length.
constexpr int64_t short_row = 32;
constexpr int64_t row_vectors = short_row / lanes;
constexpr int64_t group_rows = 64;

/// In floats. Masked accesses do not set off the processor's own prefetching.
constexpr int64_t fetch_ahead = 512;

/// The lanes of a row's vector that lie within the row. Comparing vectors needs no branch on the length.
HWY_INLINE auto within(int64_t vector, int64_t length) {
  const auto places = hn::Iota(IntegerTag(), static_cast<int32_t>(vector * lanes));
  return hn::RebindMask(FloatTag(), hn::Lt(places, hn::Set(IntegerTag(), static_cast<int32_t>(length))));
}

#if HWY_MEM_OPS_MIGHT_FAULT || defined(__SANITIZE_ADDRESS__)
HWY_INLINE Floats load_part(const float* row, int64_t vector, int64_t length) {
  return vector * lanes < length ? load_first(row + vector * lanes, std::min(length - vector * lanes, lanes))
                                 : splat(0);
}
HWY_INLINE void store_part(Floats values, float* row, int64_t vector, int64_t length) {
  if (vector * lanes < length) store_first(values, row + vector * lanes, std::min(length - vector * lanes, lanes));
}
#else
HWY_INLINE Floats load_part(const float* row, int64_t vector, int64_t length) {
  return hn::MaskedLoad(within(vector, length), FloatTag(), row + vector * lanes);
}
HWY_INLINE void store_part(Floats values, float* row, int64_t vector, int64_t length) {
  hn::BlendedStore(values, within(vector, length), FloatTag(), row + vector * lanes);
}
#endif

/// Writes a row less its largest value, and anything up to `short_row` after it.
HWY_INLINE void write_shifted(float* out, const float* x, int64_t length) {
  Floats values[row_vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Floats most = splat(lowest);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    __builtin_prefetch(x + fetch_ahead + vector * lanes);
    values[vector] = load_part(x, vector, length);
    most = hn::Max(most, hn::IfThenElse(within(vector, length), values[vector], splat(lowest)));
  }
  most = hn::MaxOfLanes(FloatTag(), most);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    store(hn::Sub(values[vector], most), out + vector * lanes);
  }
}

HWY_INLINE void write_shares(float* out, const float* weights, int64_t length) {
  Floats total = splat(0);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    __builtin_prefetch(out + fetch_ahead + vector * lanes, 1);
    total = hn::Add(total, hn::IfThenElseZero(within(vector, length), load(weights + vector * lanes)));
  }
  const Floats share = splat(1 / sum_of_lanes(total));
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    store_part(hn::Mul(load(weights + vector * lanes), share), out, vector, length);
  }
}

}  // namespace

/// One row's steps wait for each other, so each step is done for a group of rows, whose weights lie end to end.
int64_t short_rows(const Blocks& out, const Blocks& x, int64_t begin, int64_t end) {
  // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
  std::array<float, (group_rows + 1) * short_row> weights;
  std::array<int64_t, group_rows + 1> starts;
  // NOLINTEND(cppcoreguidelines-pro-type-member-init)
  starts[0] = 0;
  for (int64_t rows = group_rows; rows == group_rows; begin += rows) {
    for (rows = 0; rows < std::min(group_rows, end - begin); ++rows) {
      const int64_t length = x.axes[0].length[begin + rows];
      if (length > short_row) break;
      const int64_t offset = length > 0 ? x.offset[begin + rows] : 0;
      write_shifted(&weights[starts[rows]], reinterpret_cast<const float*>(x.data) + offset, length);
      starts[rows + 1] = starts[rows] + length;
    }
    transform(
        weights.data(), starts[rows], [](Floats values) HWY_ATTR { return exp_of_negative(values); }, weights.data());
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = starts[row + 1] - starts[row];
      if (length > 0)
        write_shares(reinterpret_cast<float*>(out.data) + out.offset[begin + row], &weights[starts[row]], length);
    }
  }
  return begin;
}

/// Up to a vector's columns, whose rows lie `stride` apart.
void column_vector(float* out, const float* x, int64_t length, int64_t stride, int64_t count) {
  const auto read = [count](const float* from)
                        HWY_ATTR { return count >= lanes ? load(from) : load_first(from, count); };
  const auto write = [count](Floats values, float* to)
                         HWY_ATTR { count >= lanes ? store(values, to) : store_first(values, to, count); };
  Floats most = splat(lowest);
  for (int64_t k = 0; k < length; ++k) most = hn::Max(most, read(x + k * stride));
  // Kahan's sum, so that long columns stay accurate.
  Floats total = splat(0);
  Floats excess = splat(0);
  for (int64_t k = 0; k < length; ++k) {
    const Floats weight = exp_of_negative(hn::Sub(read(x + k * stride), most));
    write(weight, out + k * stride);
    const Floats term = hn::Sub(weight, excess);
    const Floats sum = hn::Add(total, term);
    excess = hn::Sub(hn::Sub(sum, total), term);
    total = sum;
  }
  const Floats share = hn::Div(splat(1), total);
  for (int64_t k = 0; k < length; ++k) write(hn::Mul(read(out + k * stride), share), out + k * stride);
}

void column_range(float* out, const float* x, int64_t length, int64_t stride, int64_t count) {
  for (int64_t done = 0; done < count; done += lanes) column_vector(out + done, x + done, length, stride, count - done);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(short_rows);
HWY_EXPORT(column_range);

int64_t softmax_of_short_rows(const Blocks& out, const Blocks& x, int64_t begin, int64_t end) {
  return HWY_DYNAMIC_DISPATCH(short_rows)(out, x, begin, end);
}

void softmax_of_columns(float* out, const Strided& x) {
  constexpr int64_t grain = 1 << 13;
  constexpr int64_t width = 256;
  if (element_count(x.shape) == 0) return;
  const int64_t length = x.shape[1];
  const int64_t inner = x.shape[2];
  const int64_t parts = divide_up(inner, width);
  parallel_for(x.shape[0] * parts, divide_up(grain, length * std::min(width, inner)), [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      const int64_t column = part % parts * width;
      const int64_t place = part / parts * length * inner + column;
      HWY_DYNAMIC_DISPATCH(column_range)
      (out + place, x.as<float>() + place, length, inner, std::min(width, inner - column));
    }
  });
}

}  // namespace serrate::kernels
#endif
