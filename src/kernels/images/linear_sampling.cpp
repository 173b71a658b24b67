#include "kernels/images/linear_sampling.h"

#include <algorithm>
#include <array>

#include "base/memory.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/images/linear_sampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

using Offsets = hn::Vec<IntegerTag>;

/// With many channels a block has many points, so that a channel is read often while it is in the cache.
constexpr int64_t points_for_channel = 256;
constexpr int64_t most_points = 8192;

/// One corner of the cells around a vector of points.
struct Corner {
  /// From the start of a channel, or -1 outside it.
  std::array<int32_t, lanes> offsets;
  std::array<float, lanes> weights;
};

HWY_INLINE Offsets each(int64_t value) { return hn::Set(IntegerTag(), static_cast<int32_t>(value)); }

/// From -1..1 across an axis to its indices. NaN stays, and positions far outside are clamped to just outside.
HWY_INLINE Floats position(const GridSampling& how, Floats share, float length) {
  const Floats shifted = hn::Add(share, splat(1));
  Floats at = how.aligns_corners ? hn::Mul(hn::Mul(shifted, splat(0.5F)), splat(length - 1))
                                 : hn::Mul(hn::Sub(hn::Mul(shifted, splat(length)), splat(1)), splat(0.5F));
  const float beyond = how.outside == GridSampling::Outside::zeros ? 2 : 0;
  at = hn::IfThenElse(hn::Lt(at, splat(-beyond)), splat(-beyond), at);
  return hn::IfThenElse(hn::Gt(at, splat(length - 1 + beyond)), splat(length - 1 + beyond), at);
}

/// Writes the corner that lies one axis further in, at `index` of `length`.
HWY_INLINE void extend(Corner& out, Offsets offsets, Floats weights, Offsets index, int64_t length) {
  const auto is_inside = hn::And(hn::Gt(hn::Or(index, offsets), each(-1)), hn::Lt(index, each(length)));
  hn::StoreU(hn::IfThenElse(is_inside, hn::Add(hn::Mul(offsets, each(length)), index), each(-1)), IntegerTag(),
             out.offsets.data());
  store(hn::IfThenElseZero(hn::RebindMask(FloatTag(), is_inside), weights), out.weights.data());
}

/// Writes the corners for `count` points, at most a vector's. Their coordinates list the last axis first.
void find_corners(Corner* corners, const GridSampling& how, std::span<const int64_t> lengths, const float* grid,
                  int64_t count) {
  const auto rank = std::ssize(lengths);
  const Offsets points = hn::Mul(hn::Min(hn::Iota(IntegerTag(), 0), each(count - 1)), each(rank));
  hn::StoreU(each(0), IntegerTag(), corners[0].offsets.data());
  store(splat(1), corners[0].weights.data());
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Floats shares = hn::GatherIndex(FloatTag(), grid + rank - 1 - axis, points);
    const Floats at = position(how, shares, static_cast<float>(lengths[axis]));
    const Floats below = hn::Floor(hn::IfThenZeroElse(hn::IsNaN(at), at));
    const Floats rest = hn::Sub(at, below);
    const Offsets index = hn::ConvertTo(IntegerTag(), below);
    for (int64_t corner = int64_t{1} << axis; corner-- > 0;) {
      const Offsets offsets = hn::LoadU(IntegerTag(), corners[corner].offsets.data());
      const Floats weights = load(corners[corner].weights.data());
      extend(corners[2 * corner], offsets, hn::Mul(weights, hn::Sub(splat(1), rest)), index, lengths[axis]);
      extend(corners[2 * corner + 1], offsets, hn::Mul(weights, rest), hn::Add(index, each(1)), lengths[axis]);
    }
  }
}

void read_channel(float* out, const float* channel, const Corner* corners, int64_t cell_corners, int64_t count) {
  for (int64_t done = 0; done < count; done += lanes) {
    Floats sum = splat(0);
    for (const Corner* end = corners + cell_corners; corners < end; ++corners) {
      const Offsets offsets = hn::LoadU(IntegerTag(), corners->offsets.data());
      const Floats values = hn::GatherIndex(FloatTag(), channel, hn::Max(offsets, each(0)));
      // A weight of 0 would not hide an infinity.
      const auto is_outside = hn::RebindMask(FloatTag(), hn::Lt(offsets, each(0)));
      sum = hn::MulAdd(hn::IfThenZeroElse(is_outside, values), load(corners->weights.data()), sum);
    }
    count - done >= lanes ? store(sum, out + done) : store_first(sum, out + done, count - done);
  }
}

}  // namespace

void sample_points(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid,
                   Interval points) {
  const std::span<const int64_t> lengths = std::span<const int64_t>(x.shape).subspan(2);
  const int64_t cell_corners = int64_t{1} << lengths.size();
  const int64_t channels = x.shape[1];
  const int64_t places = out.strides[1];
  const int64_t block = std::min({points.size(), channels * points_for_channel, most_points});
  const Bytes memory = allocate(divide_up(block, lanes) * cell_corners * int64_t{sizeof(Corner)});
  auto* corners = reinterpret_cast<Corner*>(memory.get());
  for (int64_t point = points.begin; point < points.end;) {
    const int64_t sample = point / places;
    const int64_t count = std::min({block, points.end - point, places - point % places});
    for (int64_t done = 0; done < count; done += lanes) {
      find_corners(corners + done / lanes * cell_corners, how, lengths,
                   grid.as<float>() + (point + done) * std::ssize(lengths), std::min(lanes, count - done));
    }
    for (int64_t channel = sample * channels; channel < (sample + 1) * channels; ++channel) {
      read_channel(out.as<float>() + channel * places + point % places, x.as<float>() + channel * x.strides[1], corners,
                   cell_corners, count);
    }
    point += count;
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(sample_points);

bool samples_in_vectors(const GridSampling& how, const Strided& x) {
  const std::span<const int64_t> lengths = std::span<const int64_t>(x.shape).subspan(2);
  // Float32 holds every index of such an axis, and those just outside it.
  const auto is_modest = [](int64_t length) { return length > 0 && length < 1 << 23; };
  return x.dtype == DType::float32 && how.mode == GridSampling::Mode::linear &&
         how.outside != GridSampling::Outside::reflection && (lengths.size() == 2 || lengths.size() == 3) &&
         std::all_of(lengths.begin(), lengths.end(), is_modest) && element_count(lengths) < 1 << 30;
}

void sample_in_vectors(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid,
                       Interval points) {
  HWY_DYNAMIC_DISPATCH(sample_points)(how, out, x, grid, points);
}

}  // namespace serrate::kernels
#endif
