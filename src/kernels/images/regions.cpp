// Pooling over the regions that an object detector proposes.

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/computed.h"
#include "kernels/images/sampling.h"
#include "kernels/images/stencil.h"

namespace serrate::kernels {
namespace {

/// Keeps every count of samples within int64.
constexpr double farthest_corner = 0x1p60;

/// One axis of one region.
template <class T>
struct Side {
  T start;
  T end;
  int64_t bins;
  int64_t length;
  int64_t stride;
};

/// The taps of each bin.
template <class T>
using Bins = std::vector<std::vector<Tap<T>>>;

/// A sum needs only one tap for each pixel. Samples ascend, so an earlier one is among the last two.
template <class T>
void add_tap(std::vector<Tap<T>>& taps, Tap<T> tap, bool merges) {
  for (size_t back = 1; merges && back <= std::min<size_t>(taps.size(), 2); ++back) {
    Tap<T>& earlier = taps[taps.size() - back];
    if (earlier.offset != tap.offset) continue;
    earlier.weight += tap.weight;
    return;
  }
  taps.push_back(tap);
}

template <class T>
void align_side(const RegionSampling& how, const Side<T>& side, Bins<T>& bins) {
  const T shift = how.is_half_pixel ? 0.5 : 0;
  const T start = side.start - shift;
  const T size = how.is_half_pixel ? side.end - shift - start : std::max<T>(side.end - side.start, 1);
  const T width = size / static_cast<T>(side.bins);
  const auto length = static_cast<T>(side.length);
  const T count = how.samples > 0 ? static_cast<T>(how.samples) : std::ceil(width);
  const T share = how.takes_largest ? 1 : 1 / count;
  for (int64_t bin = 0; bin < side.bins && side.length > 0; ++bin) {
    const T origin = start + static_cast<T>(bin) * width;
    // Of a vast region's samples, which are then half a pixel to one apart, only those near the image can count.
    const bool is_vast = how.samples == 0 && count > 2 * length + 8;
    const auto first = static_cast<int64_t>(is_vast ? std::clamp<T>((-3 - origin) * count / width, 0, count) : 0);
    const int64_t last = std::min(static_cast<int64_t>(count), is_vast ? first + 2 * side.length + 16 : INT64_MAX);
    bool has_outside = is_vast;
    for (int64_t sample = first; sample < last; ++sample) {
      const T at = origin + (static_cast<T>(sample) + T{0.5}) * width / count;
      if (at < -1 || at > length) {
        has_outside = true;
        continue;
      }
      const int64_t below = std::min(static_cast<int64_t>(std::max<T>(at, 0)), side.length - 1);
      const T rest = below == side.length - 1 ? 0 : std::max<T>(at, 0) - static_cast<T>(below);
      add_tap(bins[bin], {below * side.stride, (1 - rest) * share}, !how.takes_largest);
      add_tap(bins[bin], {std::min(below + 1, side.length - 1) * side.stride, rest * share}, !how.takes_largest);
    }
    // A sample outside is a 0 among the others.
    if (how.takes_largest && has_outside && !bins[bin].empty()) bins[bin].push_back({bins[bin][0].offset, 0});
  }
}

template <class T>
void pool_side(const Side<T>& side, Bins<T>& bins) {
  const T start = std::round(side.start);
  const T width = std::max<T>(std::round(side.end) - start + 1, 1) / static_cast<T>(side.bins);
  const auto pixel = [&](T at) {
    return static_cast<int64_t>(std::clamp<T>(start + at, 0, static_cast<T>(side.length)));
  };
  for (int64_t bin = 0; bin < side.bins; ++bin) {
    const int64_t end = std::min(pixel(std::ceil(static_cast<T>(bin + 1) * width)), side.length);
    for (int64_t at = pixel(std::floor(static_cast<T>(bin) * width)); at < end; ++at)
      bins[bin].push_back({at * side.stride, 1});
  }
}

/// `corners` ends in the four of each region. Without `how`, bins are whole pixels.
template <class T>
void read_regions(const RegionSampling* how, double scale, const Strided& out, const Strided& x, const Strided& corners,
                  const Strided& images) {
  const int64_t channels = x.shape[1];
  const int64_t places = out.shape[2] * out.shape[3];
  const int64_t plane = x.shape[2] * x.shape[3];
  parallel_each(out.shape[0], [&](int64_t region, int /*worker*/) {
    const double image = images.as<double>()[region * images.strides[0]];
    if (!(image >= 0 && image < static_cast<double>(x.shape[0]))) {
      fail(ErrorKind::index, "region {} is of image {}, which is out of range for a batch of {}", region, image,
           x.shape[0]);
    }
    const T* box = corners.as<T>() + (region + 1) * corners.shape[1] - 4;
    std::array<Bins<T>, 2> bins;
    for (int axis = 0; axis < 2; ++axis) {
      const Side<T> side{box[1 - axis] * static_cast<T>(scale), box[3 - axis] * static_cast<T>(scale),
                         out.shape[2 + axis], x.shape[2 + axis], x.strides[2 + axis]};
      if (!(std::abs(side.start) < farthest_corner && std::abs(side.end) < farthest_corner)) {
        fail(ErrorKind::value, "expected finite corners for region {}, got ({}, {}, {}, {})", region, box[0], box[1],
             box[2], box[3]);
      }
      bins[axis].resize(side.bins);
      how != nullptr ? align_side(*how, side, bins[axis]) : pool_side(side, bins[axis]);
    }
    const T* source = x.as<T>() + static_cast<int64_t>(image) * channels * plane;
    const std::array<Tap<T>, 1> no_axis = {{{0, 1}}};
    Stencil<T> stencil;
    for (int64_t place = 0; place < places; ++place) {
      stencil.add({no_axis, bins[0][place / out.shape[3]], bins[1][place % out.shape[3]]});
      if (!stencil.is_full() && place + 1 < places) continue;
      T* target = out.as<T>() + region * channels * places + place + 1 - stencil.places();
      how == nullptr || how->takes_largest ? stencil.template apply<true>(target, places, source, plane, channels)
                                           : stencil.apply(target, places, source, plane, channels);
    }
  });
}

void read_any_regions(const RegionSampling* how, double scale, const Strided& out, const Strided& x,
                      const Strided& corners, const Strided& images) {
  if (element_count(out.shape) == 0) return;
  const DType dtype = computing_type(x.dtype);
  const Converted result = Converted::output(out, dtype);
  const auto read = dtype == DType::float32 ? read_regions<float> : read_regions<double>;
  read(how, scale, result.block(), Converted::input(x, dtype).block(), Converted::input(corners, dtype).block(),
       Converted::input(images, DType::float64).block());
  result.store();
}

}  // namespace

void align_regions(const RegionSampling& how, const Strided& out, const Strided& x, const Strided& corners,
                   const Strided& images) {
  read_any_regions(&how, how.scale, out, x, corners, images);
}

void pool_regions(double scale, const Strided& out, const Strided& x, const Strided& regions) {
  read_any_regions(nullptr, scale, out, x, regions, regions);
}

}  // namespace serrate::kernels
