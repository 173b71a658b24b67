#include "kernels/convolution/separable.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/parallel.h"
#include "kernels/spare_memory.h"

namespace serrate::kernels {
namespace {

/// What the depthwise layer reads for one band. It fits the second-level cache beside its result and the weights.
constexpr int64_t band_floats = 48 << 10;
/// Neighbouring threads both compute the rows at their border. With fewer rows each, they share out each layer instead.
constexpr int64_t least_band_rows = 4;
/// Below this many multiplications a second thread costs more than it saves.
constexpr double separable_thread_work = 1 << 18;

int64_t floats_in(const Convolution& shape) { return shape.axes[2].in * shape.groups * shape.in_channels; }
int64_t floats_out(const Convolution& shape) { return shape.axes[2].out * shape.groups * shape.out_channels; }

/// Runs a layer on rows that lie at the start of `data`: `in` of the input, which make `out` of the result.
void convolve_rows(const SeparableLayer& layer, Interval in, Interval out, const LayerData& data) {
  Convolution shape = layer.shape;
  ConvolutionAxis& height = shape.axes[1];
  shape.batch = 1;
  height.before += in.begin - out.begin * height.stride;
  height.in = in.size();
  height.out = out.size();
  layer.filters->convolve(shape, data, *layer.epilogue);
}

/// Rows are counted in the result of the depthwise layer, unless they are called its input.
class SeparableBands {
 public:
  SeparableBands(std::span<const SeparableLayer> layers, const LayerData& data)
      : before_(layers.front().shape.groups == 1 ? &layers.front() : nullptr),
        depthwise_(layers[before_ != nullptr ? 1 : 0]),
        after_(layers.back().shape.groups == 1 ? &layers.back() : nullptr),
        height_(depthwise_.shape.axes[1]),
        x_row_(floats_in(layers.front().shape)),
        out_row_(floats_out(layers.back().shape)),
        data_(data) {}

  int64_t cached_rows() const {
    return std::max<int64_t>(band_floats / std::max<int64_t>(floats_in(depthwise_.shape) * height_.stride, 1), 1);
  }

  /// For rows that are counted through all samples, in bands of at most `most_rows`.
  void run(Interval rows, int64_t most_rows) const {
    most_rows = std::min(most_rows, height_.out);
    const int64_t reach = std::min(most_rows * height_.stride + height_.taps * height_.dilation, height_.in);
    const int64_t inputs = before_ != nullptr ? round_up(reach * floats_in(depthwise_.shape), 16) : 0;
    const int64_t results = after_ != nullptr ? most_rows * floats_out(depthwise_.shape) : 0;
    thread_local SpareMemory spare;
    SpareMemory::Block memory = spare.take((inputs + results) * int64_t{sizeof(float)});
    auto* floats = reinterpret_cast<float*>(memory.data.get());
    for (int64_t sample = rows.begin / height_.out; sample * height_.out < rows.end; ++sample) {
      const int64_t first = std::max<int64_t>(rows.begin - sample * height_.out, 0);
      const int64_t count = std::min(rows.end - sample * height_.out, height_.out) - first;
      const int64_t bands = divide_up(count, most_rows);
      Interval held{0, 0};
      for (int64_t band = 0; band < bands; ++band) {
        const Interval own = share(count, band, bands);
        held = run_band(sample, {first + own.begin, first + own.end}, held, floats, floats + inputs);
      }
    }
    spare.keep(std::move(memory));
  }

 private:
  Interval input_of(Interval rows) const {
    const auto inside = [&](int64_t row) { return std::clamp<int64_t>(row - height_.before, 0, height_.in); };
    return {inside(rows.begin * height_.stride),
            inside((rows.end - 1) * height_.stride + (height_.taps - 1) * height_.dilation + 1)};
  }

  /// `held` are the rows of the depthwise layer's input that are in `inputs`. Returns those that are afterwards.
  Interval run_band(int64_t sample, Interval rows, Interval held, float* inputs, float* results) const {
    const Interval in = input_of(rows);
    const float* x = data_.x + (sample * height_.in + in.begin) * x_row_;
    if (before_ != nullptr) {
      const int64_t row = floats_in(depthwise_.shape);
      const int64_t kept = std::max<int64_t>(held.end - in.begin, 0);
      if (kept > 0) std::memmove(inputs, inputs + (in.begin - held.begin) * row, kept * row * sizeof(float));
      const Interval fresh{in.begin + kept, in.end};
      convolve_rows(*before_, fresh, fresh, {inputs + kept * row, x + kept * x_row_});
      x = inputs;
    }
    const int64_t place = (sample * height_.out + rows.begin) * out_row_;
    const float* residual = data_.residual != nullptr ? data_.residual + place : nullptr;
    if (after_ == nullptr) {
      convolve_rows(depthwise_, in, rows, {data_.out + place, x, residual});
    } else {
      convolve_rows(depthwise_, in, rows, {results, x});
      convolve_rows(*after_, rows, rows, {data_.out + place, results, residual});
    }
    return in;
  }

  const SeparableLayer* before_;
  const SeparableLayer& depthwise_;
  const SeparableLayer* after_;
  ConvolutionAxis height_;
  /// Floats in a row of the first layer's input, and of the last one's result.
  int64_t x_row_;
  int64_t out_row_;
  LayerData data_;
};

}  // namespace

void convolve_separable(std::span<const SeparableLayer> layers, const LayerData& data) {
  const Convolution& last = layers.back().shape;
  if (last.batch == 0 || last.out_places() == 0) return;
  double work = 0;
  for (const auto& [shape, filters, epilogue] : layers) {
    work += static_cast<double>(shape.batch * shape.out_places()) *
            static_cast<double>(shape.groups * shape.out_channels * shape.in_channels * shape.taps());
  }
  const auto threads = static_cast<int64_t>(std::clamp<double>(work / separable_thread_work, 1, available_threads()));
  const int64_t rows = last.batch * last.axes[1].out;
  const SeparableBands bands(layers, data);
  if (threads > 1 && rows < threads * least_band_rows) return bands.run({0, rows}, rows);
  parallel_for(rows, rows / threads, [&](int64_t begin, int64_t end) { bands.run({begin, end}, bands.cached_rows()); });
}

}  // namespace serrate::kernels
