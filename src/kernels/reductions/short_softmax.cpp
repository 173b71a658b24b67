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

HWY_INLINE int64_t start_of(int64_t vector, int64_t length) { return std::min(vector * lanes, length); }
HWY_INLINE int64_t count_in(int64_t vector, int64_t length) {
  return std::min(length - start_of(vector, length), lanes);
}

/// Writes a row less its largest value, and anything up to `short_row` after it.
HWY_INLINE void write_shifted(float* out, const float* x, int64_t length) {
  Floats values[row_vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Floats most = splat(lowest);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    const int64_t count = count_in(vector, length);
    values[vector] = first_or(load_first(x + start_of(vector, length), count), count, splat(lowest));
    most = hn::Max(most, values[vector]);
  }
  most = hn::MaxOfLanes(FloatTag(), most);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    store(hn::Sub(values[vector], most), out + vector * lanes);
  }
}

HWY_INLINE float total_of(const float* weights, int64_t length) {
  Floats total = splat(0);
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    total = hn::Add(total, first_or(load(weights + vector * lanes), count_in(vector, length), splat(0)));
  }
  return sum_of_lanes(total);
}

HWY_INLINE void write_scaled(float* out, const float* weights, int64_t length, float share) {
  SERRATE_UNROLL for (int64_t vector = 0; vector < row_vectors; ++vector) {
    store_first(hn::Mul(load(weights + vector * lanes), splat(share)), out + start_of(vector, length),
                count_in(vector, length));
  }
}

}  // namespace

/// One row's steps wait for each other, so each step is done for a group of rows, whose weights lie end to end.
int64_t short_rows(const Blocks& out, const Blocks& x, int64_t begin, int64_t end) {
  // NOLINTBEGIN(cppcoreguidelines-pro-type-member-init)
  std::array<float, (group_rows + 1) * short_row> weights;
  std::array<int64_t, group_rows + 1> starts;
  std::array<float, group_rows> totals;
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
    for (int64_t row = 0; row < rows; ++row)
      totals[row] = total_of(&weights[starts[row]], starts[row + 1] - starts[row]);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t length = starts[row + 1] - starts[row];
      if (length == 0) continue;
      write_scaled(reinterpret_cast<float*>(out.data) + out.offset[begin + row], &weights[starts[row]], length,
                   1 / totals[row]);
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
