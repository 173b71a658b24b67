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

/// From -1..1 across an axis to its indices. NaN stays, and what is far outside comes near.
HWY_INLINE Floats position(const GridSampling& how, Floats share, float length) {
  const Floats shifted = hn::Add(share, splat(1));
  Floats at = how.aligns_corners ? hn::Mul(hn::Mul(shifted, splat(0.5F)), splat(length - 1))
                                 : hn::Mul(hn::Sub(hn::Mul(shifted, splat(length)), splat(1)), splat(0.5F));
  const float beyond = how.outside == GridSampling::Outside::zeros ? 2 : 0;
  at = hn::IfThenElse(hn::Lt(at, splat(-beyond)), splat(-beyond), at);
  return hn::IfThenElse(hn::Gt(at, splat(length - 1 + beyond)), splat(length - 1 + beyond), at);
}

/// Writes the corners for `count` points, at most a vector's. Their coordinates list the last axis first.
template <int Rank>
HWY_INLINE void find_corners(Corner* corners, const GridSampling& how, const Strided& x, const float* grid,
                             int64_t count) {
  const Offsets points = hn::Mul(hn::Min(hn::Iota(IntegerTag(), 0), each(count - 1)), each(Rank));
  Offsets offsets[1 << Rank];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Floats weights[1 << Rank];   // NOLINT(modernize-avoid-c-arrays)
  offsets[0] = each(0);
  weights[0] = splat(1);
  SERRATE_UNROLL for (int axis = 0; axis < Rank; ++axis) {
    const int64_t length = x.shape[2 + axis];
    const Floats at =
        position(how, hn::GatherIndex(FloatTag(), grid + Rank - 1 - axis, points), static_cast<float>(length));
    const Floats below = hn::Floor(hn::IfThenZeroElse(hn::IsNaN(at), at));
    const Floats rest = hn::Sub(at, below);
    SERRATE_UNROLL for (int corner = (2 << axis) - 1; corner >= 0; --corner) {
      const Offsets index = hn::Add(hn::ConvertTo(IntegerTag(), below), each(corner % 2));
      const auto is_inside = hn::And(hn::Gt(hn::Or(index, offsets[corner / 2]), each(-1)), hn::Lt(index, each(length)));
      offsets[corner] = hn::IfThenElse(is_inside, hn::Add(hn::Mul(offsets[corner / 2], each(length)), index), each(-1));
      weights[corner] =
          hn::IfThenElseZero(hn::RebindMask(FloatTag(), is_inside),
                             hn::Mul(weights[corner / 2], corner % 2 == 1 ? rest : hn::Sub(splat(1), rest)));
    }
  }
  SERRATE_UNROLL for (int corner = 0; corner < 1 << Rank; ++corner) {
    hn::StoreU(offsets[corner], IntegerTag(), corners[corner].offsets.data());
    store(weights[corner], corners[corner].weights.data());
  }
}

template <int Rank>
HWY_INLINE void read_channel(float* out, const float* channel, const Corner* corners, int64_t count) {
  for (int64_t done = 0; done < count; done += lanes) {
    Floats sum = splat(0);
    SERRATE_UNROLL for (int corner = 0; corner < 1 << Rank; ++corner, ++corners) {
      const Offsets offsets = hn::LoadU(IntegerTag(), corners->offsets.data());
      const Floats values = hn::GatherIndex(FloatTag(), channel, hn::Max(offsets, each(0)));
      // A weight of 0 would not hide an infinity.
      const auto is_outside = hn::RebindMask(FloatTag(), hn::Lt(offsets, each(0)));
      sum = hn::MulAdd(hn::IfThenZeroElse(is_outside, values), load(corners->weights.data()), sum);
    }
    count - done >= lanes ? store(sum, out + done) : store_first(sum, out + done, count - done);
  }
}

template <int Rank>
void sample_as(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid, Interval points) {
  const int64_t channels = x.shape[1];
  const int64_t places = out.strides[1];
  const int64_t block = std::min({points.size(), channels * points_for_channel, most_points});
  const Bytes memory = allocate((divide_up(block, lanes) << Rank) * int64_t{sizeof(Corner)});
  auto* corners = reinterpret_cast<Corner*>(memory.get());
  for (int64_t point = points.begin; point < points.end;) {
    const int64_t sample = point / places;
    const int64_t count = std::min({block, points.end - point, places - point % places});
    for (int64_t done = 0; done < count; done += lanes) {
      find_corners<Rank>(corners + (done / lanes << Rank), how, x, grid.as<float>() + (point + done) * Rank,
                         std::min(lanes, count - done));
    }
    for (int64_t channel = sample * channels; channel < (sample + 1) * channels; ++channel) {
      read_channel<Rank>(out.as<float>() + channel * places + point % places, x.as<float>() + channel * x.strides[1],
                         corners, count);
    }
    point += count;
  }
}

}  // namespace

void sample_points(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid,
                   Interval points) {
  (x.shape.size() == 4 ? sample_as<2> : sample_as<3>)(how, out, x, grid, points);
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
