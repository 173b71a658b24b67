// Convolution along one axis by Toom and Cook's method, with about half the multiplications.
//
// A tile is 4 results. A long filter is cut into pieces 4 taps apart, so that piece g of one tile reads the terms of
// the tile g further on. A row of terms and the next few are then one row of a matrix product. With a dilation of d,
// every d-th place belongs to one signal without dilation, called a phase.

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/parallel.h"
#include "kernels/convolution/filters.h"
#include "kernels/convolution/toom_cook.h"
#include "kernels/products/panel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/signal_method.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t tile_results = 4;
/// The terms of a block stay in the second-level cache, and it has rows enough to hide the arrival of the weights.
constexpr int64_t block_floats = 48 << 10;
constexpr int64_t least_block_tiles = 48;
constexpr int64_t most_block_tiles = 96;

/// Some tiles of one phase of one sample.
struct Block {
  int64_t sample;
  int64_t phase;
  Interval tiles;
};

/// The sum of `values(k)` times `factor(k)`, without the factors that are 0.
template <int Count, class Factor, class Values>
HWY_INLINE Floats combined(const Factor& factor, const Values& values) {
  Floats sum = splat(0);
  SERRATE_UNROLL for (int k = 0; k < Count; ++k) {
    if (factor(k) != 0) sum = hn::MulAdd(splat(static_cast<float>(factor(k))), values[k], sum);
  }
  return sum;
}

template <int Terms>
class Signal : public Method {
 public:
  Signal(const Convolution& shape, const float* weights)
      : kernel_(panel_kernel()),
        pieces_(1 + divide_up(shape.axes[2].taps - rule.taps, tile_results)),
        depth_(pieces_ * shape.in_channels),
        columns_(round_up(shape.out_channels, lanes)),
        weights_(allocate(Terms * depth_ * columns_ * int64_t{sizeof(float)})) {
    std::fill_n(weights_of(0, 0), Terms * depth_ * columns_, 0.0F);
    for (int64_t first = 0; first < columns_; first += kernel_.width) prepare_panel(shape, weights, first);
  }

  bool convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const override {
    const int64_t phases = shape.axes[2].dilation;
    const int64_t tiles = divide_up(shape.axes[2].out, phases * tile_results);
    const int64_t most = std::clamp(block_floats / (Terms * shape.in_channels), least_block_tiles, most_block_tiles);
    const int64_t least_blocks = divide_up(available_threads(), shape.batch * phases);
    const int64_t blocks = std::min(tiles, round_up(divide_up(tiles, most), least_blocks));
    std::atomic<bool> is_finite = true;
    parallel_each(shape.batch * blocks * phases, [&](int64_t part, int /*worker*/) {
      const Block block{part / phases / blocks, part % phases, share(tiles, part / phases % blocks, blocks)};
      if (is_finite && !run(shape, block, data, epilogue)) is_finite = false;
    });
    if (is_finite) apply_curve(epilogue, data.out, shape.batch * shape.out_places() * shape.out_channels);
    return is_finite;
  }

 private:
  static constexpr ToomCook<Terms> rule{};

  int64_t width_of(int64_t first_column) const { return std::min(kernel_.width, columns_ - first_column); }
  /// The weights lie as (panel, term, piece, input channel, column).
  float* weights_of(int64_t first_column, int64_t term) const {
    return reinterpret_cast<float*>(weights_.get()) + (first_column * Terms + term * width_of(first_column)) * depth_;
  }

  void prepare_panel(const Convolution& shape, const float* weights, int64_t first) const {
    const int64_t width = width_of(first);
    const int64_t taps = shape.axes[2].taps;
    for (int64_t row = 0; row < depth_; ++row) {
      const int64_t piece = row / shape.in_channels;
      const int64_t count = piece + 1 < pieces_ ? tile_results : taps - piece * tile_results;
      for (int64_t column = 0; column < std::min(width, shape.out_channels - first); ++column) {
        const float* filter = weights + ((first + column) * shape.in_channels + row % shape.in_channels) * taps;
        for (int term = 0; term < Terms; ++term) {
          double sum = 0;
          for (int64_t k = 0; k < count; ++k) sum += rule.of_taps[term][k] * filter[piece * tile_results + k];
          weights_of(first, term)[row * width + column] = static_cast<float>(sum);
        }
      }
    }
  }

  /// Returns whether all sums were finite.
  bool run(const Convolution& shape, const Block& block, const LayerData& data, const Epilogue& epilogue) const {
    const int64_t rows = block.tiles.size();
    const int64_t term_stride = spread((rows + pieces_ - 1) * shape.in_channels);
    const int64_t product_stride = spread(rows * kernel_.width);
    float* terms = method_scratch(Terms * (term_stride + product_stride));
    float* products = terms + Terms * term_stride;
    transform(shape, block, data.x, terms, term_stride);
    bool is_finite = true;
    for (int64_t first = 0; first < columns_; first += kernel_.width) {
      const int64_t width = width_of(first);
      for (int64_t term = 0; term < Terms; ++term) {
        const bool has_next = term + 1 < Terms || first + width < columns_;
        kernel_.multiply({.rows = rows,
                          .columns = width,
                          .depth = depth_,
                          .a = terms + term * term_stride,
                          .a_stride = shape.in_channels,
                          .b = weights_of(first, term),
                          .b_stride = width,
                          .out = products + term * product_stride,
                          .out_stride = width,
                          .upcoming = has_next ? weights_of(first, term) + depth_ * width : weights_of(0, 0),
                          .upcoming_count = depth_ * width});
      }
      is_finite = write_results(shape, block, first, products, product_stride, data, epilogue) && is_finite;
    }
    return is_finite;
  }

  HWY_FLATTEN void transform(const Convolution& shape, const Block& block, const float* x, float* terms,
                             int64_t term_stride) const {
    const ConvolutionAxis axis = shape.axes[2];
    const int64_t channels = shape.in_channels;
    x += block.sample * axis.in * channels;
    for (int64_t tile = block.tiles.begin; tile < block.tiles.end + pieces_ - 1; ++tile, terms += channels) {
      const int64_t first = tile * tile_results * axis.dilation + block.phase - axis.before;
      for (int64_t channel = 0; channel < channels; channel += lanes) {
        Floats inputs[Terms];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
        SERRATE_UNROLL for (int k = 0; k < Terms; ++k) {
          const int64_t place = first + k * axis.dilation;
          const bool is_padding = place < 0 || place >= axis.in;
          inputs[k] = is_padding ? splat(0) : load_some(x + place * channels + channel, channels - channel);
        }
        SERRATE_UNROLL for (int term = 0; term < Terms; ++term) {
          const Floats value = combined<Terms>([&](int k) { return rule.of_inputs[term][k]; }, inputs);
          store_some(value, terms + term * term_stride + channel, channels - channel);
        }
      }
    }
  }

  HWY_FLATTEN bool write_results(const Convolution& shape, const Block& block, int64_t first_column,
                                 const float* products, int64_t product_stride, const LayerData data,
                                 const Epilogue& epilogue) const {
    const ConvolutionAxis axis = shape.axes[2];
    const int64_t width = width_of(first_column);
    const int64_t channels = shape.out_channels;
    // Zero times what is not finite is NaN.
    Floats probe = splat(0);
    for (int64_t tile = block.tiles.begin; tile < block.tiles.end; ++tile, products += width) {
      for (int64_t column = 0; column < width; column += lanes) {
        const int64_t channel = first_column + column;
        const ResultWriter writer(epilogue, channel, channels - channel);
        Floats sums[Terms];  // NOLINT(modernize-avoid-c-arrays)
        SERRATE_UNROLL for (int term = 0; term < Terms; ++term) {
          sums[term] = load(products + term * product_stride + column);
        }
        SERRATE_UNROLL for (int k = 0; k < tile_results; ++k) {
          const int64_t place = (tile * tile_results + k) * axis.dilation + block.phase;
          if (place >= axis.out) continue;
          const Floats value = combined<Terms>([&](int term) { return rule.to_results[term][k]; }, sums);
          probe = hn::MulAdd(value, splat(0), probe);
          writer.write(value, data, (block.sample * axis.out + place) * channels + channel, channels - channel);
        }
      }
    }
    return sum_of_lanes(probe) == 0;
  }

  const PanelKernel& kernel_;
  int64_t pieces_;
  int64_t depth_;
  /// To whole vectors.
  int64_t columns_;
  Bytes weights_;
};

}  // namespace

/// The last piece may have a fifth tap, for which an eighth term is cheaper than another piece.
std::unique_ptr<Method> make_signal(const Convolution& shape, const float* weights) {
  const int64_t taps = shape.axes[2].taps;
  if (taps == 3) return std::make_unique<Signal<6>>(shape, weights);
  if (taps % tile_results == 1 && taps < 29) return std::make_unique<Signal<8>>(shape, weights);
  return std::make_unique<Signal<7>>(shape, weights);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(make_signal);

std::unique_ptr<Method> signal_method(const Convolution& shape, const float* weights) {
  return HWY_DYNAMIC_DISPATCH(make_signal)(shape, weights);
}

}  // namespace serrate::kernels
#endif
