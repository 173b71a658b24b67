#include "kernels/products/bfloat16_runs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "kernels/elementwise/float_runs.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/bfloat16_runs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// Highway 1.0's own conversion truncates.
HWY_INLINE void store_rounded(Floats values, uint16_t* to) {
  const hn::RebindToUnsigned<FloatTag> words;
  const hn::Rebind<uint16_t, FloatTag> halves;
  // Rounding could carry a NaN's payload into its sign, or leave none.
  const auto bits = hn::BitCast(words, hn::IfThenElse(hn::IsNaN(values), splat(NAN), values));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(words, 0x7fff)), odd));
  hn::StoreU(hn::TruncateTo(halves, rounded), halves, to);
}

/// The rows of a block are too short for the processor to see them coming.
constexpr int64_t rows_ahead = 2;

HWY_INLINE void fetch_row(float* out, const float* residual, int64_t first, int64_t count) {
  for (int64_t place = first; place < first + count; place += 64 / sizeof(float)) {
    __builtin_prefetch(out + place, 1, 2);
    if (residual != nullptr) __builtin_prefetch(residual + place, 0, 2);
  }
}

}  // namespace

void round_each_row(uint16_t* out, int64_t out_stride, const float* x, int64_t rows, int64_t columns) {
  for (; rows > 0; --rows, out += out_stride, x += columns) {
    int64_t done = 0;
    for (; done + lanes <= columns; done += lanes) store_rounded(load(x + done), out + done);
    if (done < columns) {
      std::array<uint16_t, lanes> last{};
      store_rounded(load_first(x + done, columns - done), last.data());
      std::copy_n(last.data(), columns - done, out + done);
    }
    std::fill(out + columns, out + out_stride, 0);
  }
}

void write_each_row(const LayerData& data, const SumBlock& block, const Epilogue& epilogue) {
  const auto add = [](Floats first, auto... rest) HWY_ATTR {
    ((first = hn::Add(first, rest)), ...);
    return first;
  };
  float* const out = data.out;
  const RowActivation activation(epilogue, block.columns.begin);
  const float* bias = epilogue.shift.empty() ? nullptr : &epilogue.shift[block.columns.begin];
  const int64_t count = block.columns.size();
  const float* sums = block.sums;
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row, sums += block.sum_stride) {
    const int64_t place = row * block.out_stride + block.columns.begin;
    if (row + rows_ahead < block.rows.end) fetch_row(out, data.residual, place + rows_ahead * block.out_stride, count);
    const float* residual = data.residual != nullptr ? data.residual + place : nullptr;
    if (bias != nullptr && residual != nullptr) {
      transform(out + place, count, add, sums, bias, residual);
    } else if (bias != nullptr || residual != nullptr) {
      transform(out + place, count, add, sums, bias != nullptr ? bias : residual);
    } else {
      transform(out + place, count, add, sums);
    }
    activation(out + place, count);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(round_each_row);
HWY_EXPORT(write_each_row);

void round_rows(BFloat16* out, int64_t out_stride, const float* x, int64_t rows, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(round_each_row)(reinterpret_cast<uint16_t*>(out), out_stride, x, rows, columns);
}

void write_block(const LayerData& data, const SumBlock& block, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(write_each_row)(data, block, epilogue);
}

}  // namespace serrate::kernels
#endif
