#include "kernels/bfloat16/arrays.h"

#include <algorithm>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bfloat16/arrays.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bfloat16/arrays-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

template <class T>
void round_rows_of(BFloat16* out, int64_t width, const T* start, const FloatRows x) {
  const Narrowing narrowing;
  if (width == x.columns && x.stride == x.columns) return narrowing.copy(out, start, x.rows * width);
  for (int64_t row = 0; row < x.rows; ++row, out += width) {
    narrowing.copy(out, start + row * x.stride, x.columns);
    std::fill(out + x.columns, out + width, BFloat16());
  }
}

template <class T>
void round_pairs_of(BFloat16* out, int64_t width, const T* start, const FloatRows x) {
  const Narrowing narrowing;
  const auto read = [&](int64_t row, int64_t column) HWY_ATTR {
    if (row >= x.rows || column >= x.columns) return hn::Zero(BitsTag());
    return hn::PromoteTo(BitsTag(), narrowing.read(start + row * x.stride + column, x.columns - column));
  };
  for (int64_t row = 0; row < x.rows; row += 2) {
    for (int64_t column = 0; column < width; column += lanes, out += 2 * lanes) {
      const auto pairs = hn::Or(read(row, column), hn::ShiftLeft<16>(read(row + 1, column)));
      hn::StoreU(pairs, BitsTag(), reinterpret_cast<uint32_t*>(out));
    }
  }
}

template <int Rows>
HWY_INLINE void write_rows(const LayerResults& to, const Narrowing& narrowing, const float* sums, int64_t stride,
                           const int64_t* places, Interval channels) {
  const auto write = [&](int64_t channel, int64_t count) HWY_ATTR {
    Floats values[Rows];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      values[row] = load_some(sums + row * stride + (channel - channels.begin), count);
    }
    write_results(to, narrowing, values, places, channel, count);
  };
  int64_t channel = channels.begin;
  for (; channel + lanes <= channels.end; channel += lanes) write(channel, lanes);
  if (channel < channels.end) write(channel, std::min(channels.end - channel, lanes - 1));
}

}  // namespace

HWY_FLATTEN void round_each_row(BFloat16* out, int64_t width, const FloatRows& x) {
  x.start.is_narrow ? round_rows_of(out, width, x.start.narrow(), x) : round_rows_of(out, width, x.start.wide(), x);
}

HWY_FLATTEN void round_each_pair(BFloat16* out, int64_t width, const FloatRows& x) {
  x.start.is_narrow ? round_pairs_of(out, width, x.start.narrow(), x) : round_pairs_of(out, width, x.start.wide(), x);
}

HWY_FLATTEN void scale_each_row(FloatArray out, int64_t out_stride, const FloatRows x, const float* factors) {
  const Narrowing narrowing;
  for (int64_t row = 0; row < x.rows; ++row) {
    for (int64_t column = 0, left = x.columns; left > 0; column += lanes, left -= lanes) {
      const Floats values = hn::Mul(load_some(x.start.wide() + row * x.stride + column, left), splat(factors[row]));
      const int64_t place = row * out_stride + column;
      out.is_narrow ? store_narrows(narrowing.round(values), out.narrow() + place, left)
                    : store_some(values, out.wide() + place, left);
    }
  }
}

HWY_FLATTEN void write_sums(const LayerResults& to, const float* sums, int64_t stride, std::span<const int64_t> places,
                            Interval channels) {
  constexpr int group = 6;
  const Narrowing narrowing;
  int64_t row = 0;
  for (; row + group <= std::ssize(places); row += group) {
    write_rows<group>(to, narrowing, sums + row * stride, stride, &places[row], channels);
  }
  for (; row < std::ssize(places); ++row)
    write_rows<1>(to, narrowing, sums + row * stride, stride, &places[row], channels);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {
namespace {

const float* first_or_null(const std::vector<float>& values) { return values.empty() ? nullptr : values.data(); }

}  // namespace

HWY_EXPORT(round_each_row);
HWY_EXPORT(round_each_pair);
HWY_EXPORT(scale_each_row);
HWY_EXPORT(write_sums);

void round_rows(BFloat16* out, int64_t width, const FloatRows& x) {
  HWY_DYNAMIC_DISPATCH(round_each_row)(out, width, x);
}

void round_row_pairs(BFloat16* out, int64_t width, const FloatRows& x) {
  HWY_DYNAMIC_DISPATCH(round_each_pair)(out, width, x);
}

void write_scaled_rows(FloatArray out, int64_t out_stride, const FloatRows& x, const float* factors) {
  HWY_DYNAMIC_DISPATCH(scale_each_row)(out, out_stride, x, factors);
}

LayerResults::LayerResults(const MixedData& data, const Epilogue& epilogue)
    : out(data.out),
      residual(data.residual),
      scale(first_or_null(epilogue.scale)),
      shift(first_or_null(epilogue.shift)),
      slopes(first_or_null(epilogue.slopes)),
      low(epilogue.low),
      high(epilogue.high),
      clamps(epilogue.clamps()),
      curve(curve_run(epilogue.curve)) {}

void LayerResults::write(const float* sums, int64_t stride, std::span<const int64_t> places, Interval channels) const {
  HWY_DYNAMIC_DISPATCH(write_sums)(*this, sums, stride, places, channels);
}

void LayerResults::prefetch(std::span<const int64_t> places, Interval channels) const {
  for (const FloatArray& array : {out, residual}) {
    if (array.data == nullptr) continue;
    const int64_t bytes = array.bytes(channels.size());
    for (const int64_t place : places) {
      const std::byte* first = array.data + array.bytes(place + channels.begin);
      for (int64_t done = 0; done < bytes; done += 64) __builtin_prefetch(first + done);
    }
  }
}

}  // namespace serrate::kernels
#endif
