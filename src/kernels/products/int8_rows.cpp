#include "kernels/products/int8_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>
#include <random>
#include <utility>

#include "kernels/intervals.h"
#include "kernels/spare_memory.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/int8_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/quantized/bytes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// A little under 255, so that rounding both ends outwards still fits a byte.
constexpr float steps_in_range = 254.99F;

/// Replaces each two values that lie `Distance` lanes apart by their sum and their difference, and so on for twice
/// that.
template <int Distance>
HWY_INLINE Floats butterflies_in_lanes(Floats values) {
  if constexpr (Distance < lanes) {
    const Words places = hn::Iota(IntegerTag(), 0);
    const auto is_first = hn::Eq(hn::And(places, repeated(Distance)), repeated(0));
    const Floats signs = hn::IfThenElse(hn::RebindMask(FloatTag(), is_first), splat(1), splat(-1));
    const auto partners = hn::IndicesFromVec(FloatTag(), hn::Xor(places, repeated(Distance)));
    return butterflies_in_lanes<2 * Distance>(hn::MulAdd(values, signs, hn::TableLookupLanes(values, partners)));
  } else {
    return values;
  }
}

/// Rotates runs of so many vectors in registers. Returns false if a value is not finite.
template <int Vectors>
bool rotate_runs(float* out, const float* x, const float* factors, const float* shifts, int64_t count) {
  Floats probe = splat(0);
  for (int64_t start = 0; start < count; start += Vectors * lanes) {
    Floats run[Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      const int64_t place = start + vector * lanes;
      run[vector] = butterflies_in_lanes<1>(hn::MulAdd(load(x + place), load(factors + place), load(shifts + place)));
    }
    SERRATE_UNROLL for (int stage = 0; stage < 3; ++stage) {
      SERRATE_UNROLL for (int first = 0; first < Vectors; ++first) {
        const int second = first ^ (1 << stage);
        if (second < first || second >= Vectors) continue;
        const Floats sum = hn::Add(run[first], run[second]);
        run[second] = hn::Sub(run[first], run[second]);
        run[first] = sum;
      }
    }
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) store(run[vector], out + start + vector * lanes);
    // Every value of the run has a part in its first vector.
    probe = hn::MulAdd(run[0], splat(0), probe);
  }
  return hn::AllFalse(FloatTag(), hn::IsNaN(probe));
}

/// The butterflies from distance `first` up to `block`, for a `count` that both divide.
HWY_INLINE void butterflies_in_memory(float* values, int64_t count, int64_t first, int64_t block) {
  for (int64_t distance = first; distance < block; distance *= 2) {
    for (int64_t start = 0; start < count; start += 2 * distance) {
      for (float* place = values + start; place < values + start + distance; place += lanes) {
        const Floats a = load(place);
        const Floats b = load(place + distance);
        store(hn::Add(a, b), place);
        store(hn::Sub(a, b), place + distance);
      }
    }
  }
}

struct RowRange {
  float low;
  float high;
};

/// It includes 0.
HWY_INLINE RowRange find_row_range(const float* values, int64_t count) {
  Floats low = splat(0);
  Floats high = splat(0);
  for (int64_t place = 0; place < count; place += 2 * lanes) {
    const Floats a = load(values + place);
    const Floats b = load(values + place + lanes);
    low = hn::Min(low, hn::Min(a, b));
    high = hn::Max(high, hn::Max(a, b));
  }
  return {hn::GetLane(hn::MinOfLanes(FloatTag(), low)), max_of_lanes(high)};
}

template <class Element>
HWY_INLINE void round_row(const QuantizedRows& out, const float* values, int64_t count, RowRange range) {
  const float width = range.high - range.low;
  // The inverse of a narrower range would be infinite.
  const Floats inverse = splat(width > 1e-35F ? steps_in_range / width : 0);
  const auto rounded = [inverse](Floats x)
                           HWY_ATTR { return hn::BitCast(IntegerTag(), hn::MulAdd(x, inverse, splat(whole_offset))); };
  const Words lowest = rounded(splat(range.low));
  *out.scales = width * (1 / steps_in_range);
  *out.zeros = hn::GetLane(hn::Sub(hn::BitCast(IntegerTag(), splat(whole_offset)), lowest));
  const hn::Rebind<Element, FloatTag> narrow;
  auto* elements = reinterpret_cast<Element*>(out.elements);
  for (int64_t place = 0; place < count; place += lanes) {
    const auto whole = hn::BitCast(hn::RebindToUnsigned<FloatTag>(), hn::Sub(rounded(load(values + place)), lowest));
    hn::StoreU(hn::TruncateTo(narrow, whole), narrow, elements + place);
  }
}

}  // namespace

/// `scratch` holds `rows` padded rows. They pass each step together, so that one's range is found while another waits.
void quantize_few_rows(const RowQuantizer& form, const float* shifts, const QuantizedRows& out, const float* x,
                       int64_t rows, float* scratch) {
  const int64_t depth = form.depth();
  const int64_t padded = form.padded_depth();
  const int64_t vectors = std::min<int64_t>(form.block() / lanes, 8);
  const auto rotate = vectors == 8 ? rotate_runs<8> : vectors == 4 ? rotate_runs<4> : rotate_runs<2>;
  std::array<RowRange, 4> ranges;
  for (int64_t row = 0; row < rows; ++row) {
    float* rotated = scratch + row * padded;
    const float* values = x + row * depth;
    if (depth < padded) {
      std::fill(std::copy_n(values, depth, rotated), rotated + padded, 0.0F);
      values = rotated;
    }
    const bool is_finite = rotate(rotated, values, form.factors().data(), shifts, padded);
    butterflies_in_memory(rotated, padded, vectors * lanes, form.block());
    if (!is_finite) std::fill_n(rotated, padded, 0.0F);
    ranges[row] = is_finite ? find_row_range(rotated, padded) : RowRange{0, std::numeric_limits<float>::quiet_NaN()};
  }
  for (int64_t row = 0; row < rows; ++row) {
    if (form.kernel().group == 2) {
      round_row<uint16_t>(form.from_row(out, row), scratch + row * padded, padded, ranges[row]);
    } else {
      round_row<uint8_t>(form.from_row(out, row), scratch + row * padded, padded, ranges[row]);
    }
  }
}

void rotate_wide_columns(float* values, int64_t rows, int64_t width, int64_t block) {
  for (int64_t row = 0; row < rows; row += block) {
    butterflies_in_memory(values + row * width, block * width, width, block * width);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(quantize_few_rows);
HWY_EXPORT(rotate_wide_columns);

RowQuantizer::RowQuantizer(std::vector<float> centres, std::span<const double> emphases, const IntegerKernel& kernel)
    : kernel_(&kernel),
      centres_(std::move(centres)),
      factors_(round_up(depth(), 32)),
      shifts_(factors_.size()),
      block_(std::gcd<int64_t>(padded_depth(), 128)) {
  // At this size no sum of finite values overflows.
  const double unit = 1 / (4 * static_cast<double>(block_) * *std::ranges::max_element(emphases));
  // Without random signs, what all channels have in common would gather in the first element of each block.
  std::mt19937 signs(0);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (int64_t k = 0; k < depth(); ++k) {
    factors_[k] = static_cast<float>(emphases[k] * (signs() % 2 == 0 ? unit : -unit));
    shifts_[k] = -centres_[k] * factors_[k];
  }
}

void RowQuantizer::quantize(const QuantizedRows& out, const float* x, int64_t rows) const {
  const int64_t few = padded_depth() <= 1024 ? 4 : 1;
  thread_local SpareMemory spare;
  SpareMemory::Block scratch = spare.take(few * padded_depth() * int64_t{sizeof(float)});
  const auto quantize_few = HWY_DYNAMIC_DISPATCH(quantize_few_rows);
  for (int64_t row = 0; row < rows; row += few) {
    quantize_few(*this, shifts_.data(), from_row(out, row), x + row * depth(), std::min(few, rows - row),
                 reinterpret_cast<float*>(scratch.data.get()));
  }
  spare.keep(std::move(scratch));
}

void rotate_columns(float* values, int64_t rows, int64_t width, int64_t block) {
  HWY_DYNAMIC_DISPATCH(rotate_wide_columns)(values, rows, width, block);
}

}  // namespace serrate::kernels
#endif
