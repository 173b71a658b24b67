#include "kernels/images/sampling.h"

#include <cstring>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/computed.h"
#include "kernels/images/linear_sampling.h"
#include "kernels/images/stencil.h"

namespace serrate::kernels {
namespace {

using Mode = GridSampling::Mode;
using Outside = GridSampling::Outside;

/// A thread is worth starting for so many results.
constexpr int64_t grain_elements = 4096;

/// One axis of an image, and the taps of the last position that was asked for.
template <class T>
class SampledAxis {
 public:
  SampledAxis() = default;
  SampledAxis(const GridSampling& how, int64_t length, int64_t stride) : how_(how), length_(length), stride_(stride) {}

  std::span<const Tap<T>> taps() const { return {taps_.data(), count_}; }

  /// From -1 to 1 across the axis.
  void move_to_share(T share) {
    const auto length = static_cast<T>(length_);
    move_to(how_.aligns_corners ? (share + 1) / 2 * (length - 1) : ((share + 1) * length - 1) / 2);
  }

  void move_to(T at) {
    if (how_.mode != Mode::linear || !(at >= 0 && at < static_cast<T>(length_ - 1))) return move_anywhere(at);
    const auto below = static_cast<int64_t>(at);
    const T rest = at - static_cast<T>(below);
    taps_[0] = {below * stride_, 1 - rest};
    taps_[1] = {(below + 1) * stride_, rest};
    count_ = 2;
  }

  void scale(T factor) {
    for (Tap<T>& tap : taps_) tap.weight *= factor;
  }

 private:
  void move_anywhere(T at) {
    count_ = 0;
    if (std::isnan(at)) return add(0, at);
    // A cubic bounds each of its taps instead.
    if (how_.outside != Outside::zeros && (how_.mode != Mode::cubic || std::abs(at) > T{1e15})) at = bounded(at);
    if (std::abs(at) > T{1e15}) return;
    const int64_t below = static_cast<int64_t>(at) - (static_cast<T>(static_cast<int64_t>(at)) > at ? 1 : 0);
    const T rest = at - static_cast<T>(below);
    if (how_.mode == Mode::linear) {
      add(below, 1 - rest);
      add(below + 1, rest);
    } else if (how_.mode == Mode::nearest) {
      add(below + (rest == T{0.5} ? below & 1 : rest > T{0.5}), 1);
    } else {
      for (int64_t step = -1; step <= 2; ++step) {
        const auto index = static_cast<T>(below + step);
        add(static_cast<int64_t>(how_.outside == Outside::zeros ? index : bounded(index)), cubic(std::abs(index - at)));
      }
    }
  }

  void add(int64_t index, T weight) {
    taps_[count_] = {index * stride_, weight};
    count_ += index >= 0 && index < length_ ? 1 : 0;
  }

  static T cubic(T distance) {
    constexpr T a = -0.75;
    return distance < 1 ? ((a + 2) * distance - (a + 3)) * distance * distance + 1
                        : a * (distance - 1) * (distance - 2) * (distance - 2);
  }

  T bounded(T at) const {
    const auto last = static_cast<T>(length_ - 1);
    const T overhang = how_.aligns_corners ? 0 : 0.5;
    const T span = last + 2 * overhang;
    if (how_.outside == Outside::reflection && span > 0 && std::isfinite(at) && (at < 0 || at > last)) {
      const T phase = std::fmod(std::abs(at + overhang), 2 * span);
      at = std::min(phase, 2 * span - phase) - overhang;
    }
    return std::max<T>(std::min(at, last), 0);
  }

  GridSampling how_;
  int64_t length_ = 1;
  int64_t stride_ = 0;
  /// An axis that the image lacks has the one tap that changes nothing.
  std::array<Tap<T>, 4> taps_ = {{{0, 1}}};
  size_t count_ = 1;
};

/// The image's spatial axes are the last of these.
template <class T>
std::array<SampledAxis<T>, 3> axes_of(const GridSampling& how, const Strided& x) {
  std::array<SampledAxis<T>, 3> axes;
  for (size_t axis = 2; axis < x.shape.size(); ++axis) {
    axes[axis + 3 - x.shape.size()] = {how, x.shape[axis], x.strides[axis]};
  }
  return axes;
}

int64_t places_of(const Strided& image) { return element_count(std::span<const int64_t>(image.shape).subspan(2)); }

template <class T>
void sample_grid_as(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid) {
  const int64_t rank = grid.shape.back();
  const int64_t channels = x.shape[1];
  const int64_t places = places_of(out);
  const int64_t plane = places_of(x);
  parallel_for(x.shape[0] * places, grain_elements / channels + 1, [&](int64_t point, int64_t end) {
    if (samples_in_vectors(how, x)) return sample_in_vectors(how, out, x, grid, {point, end});
    std::array<SampledAxis<T>, 3> axes = axes_of<T>(how, x);
    Stencil<T> stencil;
    while (point < end) {
      const int64_t sample = point / places;
      T* target = out.as<T>() + sample * channels * places + point % places;
      for (const int64_t last = std::min(end, (sample + 1) * places); point < last && !stencil.is_full(); ++point) {
        // Coordinates list the last axis first.
        for (int64_t k = 0; k < rank; ++k) axes[2 - k].move_to_share(grid.as<T>()[point * rank + k]);
        stencil.add({axes[0].taps(), axes[1].taps(), axes[2].taps()});
      }
      stencil.apply(target, places, x.as<T>() + sample * channels * plane, plane, channels);
    }
  });
}

template <class T>
void affine_grid_as(const Strided& out, const T* matrices, bool aligns_corners) {
  const int64_t rank = out.shape.back();
  const int64_t width = out.shape[rank];
  const auto share = [&](int64_t place, int64_t length) {
    const auto steps = static_cast<double>(aligns_corners ? length - 1 : length);
    return length == 1 ? 0 : static_cast<double>(2 * place + 1 - length) / steps;
  };
  std::vector<T> across(width);
  for (int64_t place = 0; place < width; ++place) across[place] = static_cast<T>(share(place, width));
  const int64_t rows = element_count(out.shape) / rank / width;
  parallel_for(rows, 4 * grain_elements / width + 1, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t k = 0; k < rank; ++k) {
        const T* factors = matrices + (row / (rows / out.shape[0]) * rank + k) * (rank + 1);
        double start = factors[rank];
        int64_t rest = row;
        for (int64_t axis = rank - 1; axis > 0; rest /= out.shape[axis--]) {
          start += factors[rank - axis] * share(rest % out.shape[axis], out.shape[axis]);
        }
        T* target = out.as<T>() + row * width * rank + k;
        for (int64_t place = 0; place < width; ++place)
          target[place * rank] = static_cast<T>(start) + factors[0] * across[place];
      }
    }
  });
}

template <class T>
void deformed_taps_as(const Convolution& shape, int64_t groups, const Strided& out, const Strided& x, const T* offsets,
                      const T* mask) {
  const auto rank = static_cast<int64_t>(x.shape.size()) - 2;
  const int64_t channels = x.shape[1] / groups;
  const int64_t places = shape.out_places();
  const int64_t taps = shape.taps();
  // Each item is one tap of one group of one sample.
  parallel_for(shape.batch * groups * taps, grain_elements / (channels * places) + 1, [&](int64_t begin, int64_t end) {
    std::array<SampledAxis<T>, 3> axes = axes_of<T>({}, x);
    Stencil<T> stencil;
    for (int64_t item = begin; item < end; ++item) {
      const int64_t first_channel = item / taps * channels;
      for (int64_t place = 0; place < places; ++place) {
        int64_t position = place;
        int64_t tap = item % taps;
        for (int64_t k = rank - 1; k >= 0; --k) {
          const ConvolutionAxis& axis = shape.axes[k + 3 - rank];
          const int64_t usual = position % axis.out * axis.stride + tap % axis.taps * axis.dilation - axis.before;
          axes[k + 3 - rank].move_to(static_cast<T>(usual) + offsets[(item * rank + k) * places + place]);
          position /= axis.out;
          tap /= axis.taps;
        }
        if (mask != nullptr) axes[2].scale(mask[item * places + place]);
        stencil.add({axes[0].taps(), axes[1].taps(), axes[2].taps()});
        if (!stencil.is_full() && place + 1 < places) continue;
        T* target = out.as<T>() + (first_channel * taps + item % taps) * places + place + 1 - stencil.places();
        stencil.apply(target, taps * places, x.as<T>() + first_channel * shape.in_places(), shape.in_places(),
                      channels);
      }
    }
  });
}

}  // namespace

void sample_grid(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid) {
  if (element_count(out.shape) == 0) return;
  const DType dtype = grid.dtype == DType::float64 ? grid.dtype : computing_type(x.dtype);
  const Converted result = Converted::output(out, dtype);
  const auto sample = dtype == DType::float32 ? sample_grid_as<float> : sample_grid_as<double>;
  sample(how, result.block(), Converted::input(x, dtype).block(), Converted::input(grid, dtype).block());
  result.store();
}

void affine_grid(const Strided& out, const Strided& matrices, bool aligns_corners) {
  if (element_count(out.shape) == 0) return;
  const DType dtype = computing_type(out.dtype);
  const Converted result = Converted::output(out, dtype);
  const Converted factors = Converted::input(matrices, dtype);
  dtype == DType::float32 ? affine_grid_as(result.block(), factors.block().as<float>(), aligns_corners)
                          : affine_grid_as(result.block(), factors.block().as<double>(), aligns_corners);
  result.store();
}

void deformed_taps(const Convolution& shape, int64_t offset_groups, const Strided& out, const Strided& x,
                   const Strided& offsets, const Strided& mask) {
  if (element_count(out.shape) == 0) return;
  const DType dtype = computing_type(out.dtype);
  const Converted result = Converted::output(out, dtype);
  const Converted image = Converted::input(x, dtype);
  const Converted shifts = Converted::input(offsets, dtype);
  const Converted factors = mask.data != nullptr ? Converted::input(mask, dtype) : Converted();
  const auto read = [&]<class T>(T /*type*/) {
    deformed_taps_as(shape, offset_groups, result.block(), image.block(), shifts.block().as<T>(),
                     factors.block().as<T>());
  };
  dtype == DType::float32 ? read(0.0F) : read(0.0);
  result.store();
}

void unpool(const Strided& out, const Strided& x, const Strided& places) {
  const int64_t room = element_count(out.shape);
  const int64_t count = element_count(x.shape);
  const Converted wide = Converted::input(places, DType::int64);
  std::memset(out.data, 0, room * itemsize(out.dtype));
  dispatch_size(x.dtype, [&]<class Bits>() {
    for (int64_t k = 0; k < count; ++k) {
      const int64_t place = wide.block().as<int64_t>()[k];
      if (place < 0 || place >= room) {
        fail(ErrorKind::index, "index {} is out of range for a result of shape {}", place, shape_text(out.shape));
      }
      out.as<Bits>()[place] = x.as<Bits>()[k];
    }
  });
}

}  // namespace serrate::kernels
