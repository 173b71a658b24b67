#include "kernels/convolution/convolution.h"

#include <algorithm>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/computed.h"
#include "kernels/convolution/library_convolution.h"
#include "kernels/products/matmul.h"

namespace serrate::kernels {
namespace {

/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 16;
constexpr int64_t unfolded_places = 128;
/// For fewer, copying the receptive fields costs as much as multiplying them.
constexpr int64_t least_unfolded_channels = 4;

/// Where one tap joins the input to the result along one axis.
struct Overlap {
  int64_t count;
  int64_t in;
  int64_t in_step;
  int64_t out;
  int64_t out_step;
};

Overlap overlap(const ConvolutionAxis& axis, int64_t tap, bool is_transposed) {
  const int64_t offset = tap * axis.dilation - axis.before;
  const auto [begin, end] = is_transposed ? steps_within(offset, axis.stride, axis.in, axis.out)
                                          : steps_within(offset, axis.stride, axis.out, axis.in);
  const int64_t reached = begin * axis.stride + offset;
  return is_transposed ? Overlap{end - begin, begin, 1, reached, axis.stride}
                       : Overlap{end - begin, reached, axis.stride, begin, 1};
}

std::array<Overlap, 3> overlaps_of(const Convolution& shape, int64_t tap) {
  std::array<Overlap, 3> overlaps{};
  for (size_t axis = 3; axis-- > 0; tap /= shape.axes[axis].taps) {
    overlaps[axis] = overlap(shape.axes[axis], tap % shape.axes[axis].taps, shape.is_transposed);
  }
  return overlaps;
}

/// Adds one tap of all a group's input channels to one channel of the result.
template <class T>
void add_tap(const Convolution& shape, const std::array<Overlap, 3>& overlaps, T* out, const T* x, const T* weights,
             int64_t weight_step) {
  const auto [depth, height, width] = overlaps;
  const auto& axes = shape.axes;
  for (int64_t plane = 0; plane < depth.count && width.count > 0; ++plane) {
    for (int64_t row = 0; row < height.count; ++row) {
      const int64_t in_row = (depth.in + plane * depth.in_step) * axes[1].in + height.in + row * height.in_step;
      const int64_t out_row = (depth.out + plane * depth.out_step) * axes[1].out + height.out + row * height.out_step;
      T* sums = out + out_row * axes[2].out + width.out;
      for (int64_t channel = 0; channel < shape.in_channels; ++channel) {
        const T* values = x + channel * shape.in_places() + in_row * axes[2].in + width.in;
        const T weight = weights[channel * weight_step];
        for (int64_t k = 0; k < width.count; ++k) sums[k * width.out_step] += weight * values[k * width.in_step];
      }
    }
  }
}

/// Takes any shape, and rounds nothing that fits `T`.
template <class T>
void convolve_directly(const Convolution& shape, T* out, const T* x, const T* weights, const T* bias) {
  const int64_t channels = shape.groups * shape.out_channels;
  const int64_t taps = shape.taps();
  const int64_t grain = thread_work / (shape.out_places() * taps * shape.in_channels + 1);
  parallel_for(shape.batch * channels, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t channel = index % channels;
      T* sums = out + index * shape.out_places();
      std::fill_n(sums, shape.out_places(), bias != nullptr ? bias[channel] : T{0});
      const int64_t within = channel % shape.out_channels;
      const int64_t filter =
          shape.is_transposed ? (channel - within) * shape.in_channels + within : channel * shape.in_channels;
      for (int64_t tap = 0; tap < taps && shape.in_channels > 0; ++tap) {
        add_tap(shape, overlaps_of(shape, tap), sums,
                x + index / shape.out_channels * shape.in_channels * shape.in_places(), weights + filter * taps + tap,
                shape.is_transposed ? shape.out_channels * taps : taps);
      }
    }
  });
}

/// Writes what one tap reads of one channel, for some places of the result.
template <class T>
void unfold_tap(const Convolution& shape, const std::array<Overlap, 3>& overlaps, Interval places, T* out, const T* x) {
  const auto [depth, height, width] = overlaps;
  const auto& axes = shape.axes;
  std::fill_n(out, places.end - places.begin, T{0});
  for (int64_t line = places.begin / axes[2].out; line * axes[2].out < places.end; ++line) {
    const int64_t plane = line / axes[1].out - depth.out;
    const int64_t row = line % axes[1].out - height.out;
    if (plane < 0 || plane >= depth.count || row < 0 || row >= height.count) continue;
    const int64_t in =
        ((depth.in + plane * depth.in_step) * axes[1].in + height.in + row * height.in_step) * axes[2].in + width.in;
    const int64_t first = line * axes[2].out + width.out;
    for (int64_t place = std::max(first, places.begin); place < std::min(first + width.count, places.end); ++place) {
      out[place - places.begin] = x[in + (place - first) * width.in_step];
    }
  }
}

/// Copies the receptive fields of a few places into a matrix, and multiplies the weights by that. It is not for
/// transposes.
template <class T>
void convolve_unfolded(const Convolution& shape, DType dtype, T* out, const T* x, const T* weights, const T* bias) {
  const int64_t taps = shape.taps();
  const int64_t depth = shape.in_channels * taps;
  const int64_t rows = shape.out_channels;
  const int64_t blocks = (shape.out_places() + unfolded_places - 1) / unfolded_places;
  parallel_for(shape.batch * shape.groups * blocks, 1, [&](int64_t begin, int64_t end) {
    const Bytes memory = allocate((depth + rows) * unfolded_places * int64_t{sizeof(T)});
    T* fields = reinterpret_cast<T*>(memory.get());
    T* sums = fields + depth * unfolded_places;
    for (int64_t part = begin; part < end; ++part) {
      const Interval places = share(shape.out_places(), part % blocks, blocks);
      const int64_t count = places.end - places.begin;
      const int64_t index = part / blocks;
      for (int64_t tap = 0; tap < taps; ++tap) {
        const std::array<Overlap, 3> overlaps = overlaps_of(shape, tap);
        for (int64_t channel = 0; channel < shape.in_channels; ++channel) {
          unfold_tap(shape, overlaps, places, fields + (channel * taps + tap) * count,
                     x + (index * shape.in_channels + channel) * shape.in_places());
        }
      }
      const int64_t first = index % shape.groups * rows;
      matmul(contiguous(sums, dtype, Dims{rows, count}), contiguous(weights + first * depth, dtype, Dims{rows, depth}),
             contiguous(fields, dtype, Dims{depth, count}));
      for (int64_t row = 0; row < rows; ++row) {
        const T added = bias != nullptr ? bias[first + row] : T{0};
        std::transform(sums + row * count, sums + (row + 1) * count,
                       out + (index * rows + row) * shape.out_places() + places.begin,
                       [added](T sum) { return sum + added; });
      }
    }
  });
}

template <class T>
void convolve_as(const Convolution& shape, const Strided& out, const T* x, const T* weights, const T* bias) {
  if (shape.is_transposed || shape.in_channels == 0 || shape.out_channels < least_unfolded_channels) {
    return convolve_directly(shape, out.as<T>(), x, weights, bias);
  }
  convolve_unfolded(shape, out.dtype, out.as<T>(), x, weights, bias);
}

}  // namespace

Interval steps_within(int64_t first, int64_t step, int64_t count, int64_t length) {
  const auto steps_to = [&](int64_t place) { return std::clamp<int64_t>((place - first + step - 1) / step, 0, count); };
  return {steps_to(0), steps_to(length)};
}

void convolve(const Convolution& shape, const Strided& out, const Strided& x, const Strided& weights,
              const Strided& bias) {
  if (element_count(out.shape) == 0) return;
  if (is_half(out.dtype)) {
    const auto wide = [](const Strided& block) {
      return Converted::input(block, block.data != nullptr ? DType::float32 : block.dtype);
    };
    const Converted sums = Converted::output(out, DType::float32);
    convolve(shape, sums.block(), wide(x).block(), wide(weights).block(), wide(bias).block());
    return sums.store();
  }
  if (out.dtype == DType::float64) {
    return convolve_as(shape, out, x.as<double>(), weights.as<double>(), bias.as<double>());
  }
  if (convolve_in_library(shape, out.as<float>(), x.as<float>(), weights.as<float>(), bias.as<float>())) return;
  convolve_as(shape, out, x.as<float>(), weights.as<float>(), bias.as<float>());
}

}  // namespace serrate::kernels
