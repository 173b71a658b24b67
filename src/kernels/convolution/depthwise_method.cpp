// Convolution in which each channel is a group. The lanes lie along the channels, and a tile is a few neighbours of a
// line, so that each input is loaded once for all the taps that read it.

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "base/parallel.h"
#include "kernels/convolution/filters.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/depthwise_method.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int tile_places = 8;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 17;

/// A line of the input that a line of the result reads.
struct InputLine {
  const float* x;
  /// The weights of its taps, which lie as (tap, channel).
  const float* weights;
};

struct LineTile {
  std::span<const InputLine> lines;
  /// For each line, the places that the tile reads. Padding reads zeros.
  const float* const* inputs;
  /// What to add to each of those.
  int64_t shift;
  /// What the next tile will be the first to read.
  const float* upcoming;
  int64_t channels;
  int64_t weight_stride;
  /// In floats from the start of the result.
  int64_t place;
  int64_t places;
};

constexpr int64_t reach(int64_t taps, int64_t stride) { return (tile_places - 1) * stride + taps; }

template <int Taps, int Stride, bool IsWhole>
HWY_INLINE void convolve_vector(const LineTile& tile, int64_t channel, const LayerData& data,
                                const Epilogue& epilogue) {
  const int64_t count = IsWhole ? lanes : tile.channels - channel;
  constexpr int read = reach(Taps, Stride);
  Sums<tile_places, 1> sums;
  const float* const* inputs = tile.inputs;
  for (const InputLine& line : tile.lines) {
    Floats taps[Taps];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
    SERRATE_UNROLL for (int tap = 0; tap < Taps; ++tap) {
      taps[tap] = load(line.weights + tap * tile.weight_stride + channel);
    }
#pragma GCC unroll 32
    for (int in = 0; in < read; ++in) {
      const Floats x = load_some(*inputs++ + (tile.shift + channel), count);
      SERRATE_UNROLL for (int row = 0; row < tile_places; ++row) {
        const int tap = in - row * Stride;
        if (tap >= 0 && tap < Taps) sums.values[row][0] = hn::MulAdd(x, taps[tap], sums.values[row][0]);
      }
    }
  }
  const ResultWriter writer(epilogue, channel, count);
  int64_t place = tile.place + channel;
  SERRATE_UNROLL for (int row = 0; row < tile_places; ++row, place += tile.channels) {
    if (row < tile.places) writer.write(sums.values[row][0], data, place, count);
  }
}

template <int Taps, int Stride>
void convolve_tile(const LineTile tile, const LayerData data, const Epilogue& epilogue) {
  const float* next_results = data.out + tile.place + tile.places * tile.channels;
  int64_t channel = 0;
  for (; channel + lanes <= tile.channels; channel += lanes) {
    // The processor would not foresee these, since a tile reads its places side by side.
    SERRATE_UNROLL for (int64_t k = 0; k < tile_places * lanes; k += line_floats) {
      __builtin_prefetch(next_results + channel * tile_places + k, 1, 3);
      SERRATE_UNROLL for (int64_t part = 0; part < Stride; ++part) {
        __builtin_prefetch(tile.upcoming + (channel * tile_places + k) * Stride + part * line_floats, 0, 3);
      }
    }
    convolve_vector<Taps, Stride, true>(tile, channel, data, epilogue);
  }
  if (channel < tile.channels) convolve_vector<Taps, Stride, false>(tile, channel, data, epilogue);
}

using TileFunction = void (*)(LineTile, LayerData, const Epilogue&);

TileFunction find_line_tile(const ConvolutionAxis& width) {
  static constexpr std::array<TileFunction, 6> tiles = {convolve_tile<3, 1>, convolve_tile<3, 2>, convolve_tile<5, 1>,
                                                        convolve_tile<5, 2>, convolve_tile<7, 1>, convolve_tile<7, 2>};
  return tiles.at(width.taps - 3 + width.stride - 1);
}

class Depthwise : public Method {
 public:
  Depthwise(const Convolution& shape, const float* weights)
      : tile_(find_line_tile(shape.axes[2])),
        stride_(round_up(shape.groups, lanes)),
        weights_(shape.taps() * stride_),
        zeros_(stride_) {
    for (int64_t channel = 0; channel < shape.groups; ++channel) {
      for (int64_t tap = 0; tap < shape.taps(); ++tap) weights_[tap * stride_ + channel] = *weights++;
    }
  }

  bool convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const override {
    const int64_t tiles = divide_up(shape.axes[2].out, tile_places);
    const int64_t lines = shape.batch * shape.axes[0].out * shape.axes[1].out;
    const int64_t grain = divide_up(thread_work, tile_places * shape.groups * shape.taps());
    parallel_for(lines * tiles, grain, [&](int64_t begin, int64_t end) {
      std::vector<InputLine> inputs;
      std::vector<const float*> places(shape.axes[0].taps * shape.axes[1].taps *
                                       reach(shape.axes[2].taps, shape.axes[2].stride));
      for (int64_t line = begin / tiles; line * tiles < end; ++line) {
        list_inputs(inputs, shape, data.x, line);
        const Interval part{std::max<int64_t>(begin - line * tiles, 0), std::min(end - line * tiles, tiles)};
        convolve_line(inputs, places.data(), shape, line, part, data, epilogue);
      }
    });
    return true;
  }

 private:
  void list_inputs(std::vector<InputLine>& inputs, const Convolution& shape, const float* x, int64_t line) const {
    const auto& [depth, height, width] = shape.axes;
    const int64_t plane = line / height.out;
    const int64_t front = plane % depth.out * depth.stride - depth.before;
    const int64_t top = line % height.out * height.stride - height.before;
    const Interval planes = steps_within(front, depth.dilation, depth.taps, depth.in);
    const Interval rows = steps_within(top, height.dilation, height.taps, height.in);
    inputs.clear();
    for (int64_t z = planes.begin; z < planes.end; ++z) {
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        const int64_t in =
            (plane / depth.out * depth.in + front + z * depth.dilation) * height.in + top + y * height.dilation;
        inputs.push_back({x + in * width.in * shape.groups, &weights_[(z * height.taps + y) * width.taps * stride_]});
      }
    }
  }

  void list_places(const float** places, std::span<const InputLine> inputs, Interval read, int64_t length,
                   int64_t channels) const {
    for (const InputLine& input : inputs) {
      for (int64_t in = read.begin; in < read.end; ++in) {
        *places++ = in < 0 || in >= length ? zeros_.data() : input.x + in * channels;
      }
    }
  }

  /// `places` is room for what a tile reads.
  void convolve_line(std::span<const InputLine> inputs, const float** places, const Convolution& shape, int64_t line,
                     Interval tiles, const LayerData& data, const Epilogue& epilogue) const {
    const ConvolutionAxis width = shape.axes[2];
    const int64_t channels = shape.groups;
    const int64_t read = reach(width.taps, width.stride);
    const float* newest = inputs.empty() ? data.x : inputs.back().x;
    const UnaryRun curve = curve_run(epilogue.curve);
    // Where `places` was listed for a tile without padding, which serves the next such tiles too.
    std::optional<int64_t> listed;
    for (int64_t out = tiles.begin * tile_places; out < tiles.end * tile_places; out += tile_places) {
      const int64_t first = out * width.stride - width.before;
      const bool is_inside = first >= 0 && first + read <= width.in;
      if (!is_inside || !listed) {
        list_places(places, inputs, {first, first + read}, width.in, channels);
        listed = is_inside ? std::optional(first) : std::nullopt;
      }
      const LineTile tile{.lines = inputs,
                          .inputs = places,
                          .shift = (first - listed.value_or(first)) * channels,
                          .upcoming = newest + std::clamp<int64_t>(first + read, 0, width.in) * channels,
                          .channels = channels,
                          .weight_stride = stride_,
                          .place = (line * width.out + out) * channels,
                          .places = std::min<int64_t>(tile_places, width.out - out)};
      tile_(tile, data, epilogue);
      if (curve != nullptr) curve(data.out + tile.place, data.out + tile.place, tile.places * channels);
    }
  }

  TileFunction tile_;
  /// From one tap's weights to the next.
  int64_t stride_;
  std::vector<float> weights_;
  std::vector<float> zeros_;
};

}  // namespace

std::unique_ptr<Method> make_depthwise(const Convolution& shape, const float* weights) {
  return std::make_unique<Depthwise>(shape, weights);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(make_depthwise);

bool suits_depthwise_method(const Convolution& shape) {
  const ConvolutionAxis& width = shape.axes[2];
  return shape.is_depthwise() && !shape.is_transposed && width.dilation == 1 && width.stride <= 2 &&
         (width.taps == 3 || width.taps == 5 || width.taps == 7);
}

std::unique_ptr<Method> depthwise_method(const Convolution& shape, const float* weights) {
  return HWY_DYNAMIC_DISPATCH(make_depthwise)(shape, weights);
}

}  // namespace serrate::kernels
#endif
