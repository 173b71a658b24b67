#include "kernels/convolution/filters.h"

#include <algorithm>
#include <cstring>

namespace serrate::kernels {
namespace {

/// The methods keep tables and margins that grow with the taps, the strides and the padding.
constexpr int64_t most_taps = 4096;
constexpr int64_t most_reach = 1 << 14;
/// With fewer channels in a group, most lanes of a vector would idle.
constexpr int64_t least_group = 4;

/// With fewer channels, Winograd's transforms cost more than they save.
constexpr int64_t least_winograd_channels = 8;
/// Its weights are 16/9 as large. Beyond so many, reading them takes longer than the products of a few places.
constexpr int64_t cached_weights = 1 << 20;
constexpr int64_t least_winograd_places = 128;
/// The same for Toom and Cook's method, whose places are those of one sample.
constexpr int64_t least_signal_channels = 32;
constexpr int64_t least_signal_places = 128;
constexpr int64_t least_phase_places = 32;

bool winograd_repays(const Convolution& shape) {
  const auto is_dense = [](const ConvolutionAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  const auto& axes = shape.axes;
  return axes[0].taps <= 3 && axes[1].taps == 3 && axes[2].taps == 3 &&
         std::all_of(axes.begin(), axes.end(), is_dense) && shape.in_channels >= least_winograd_channels &&
         (shape.in_channels * shape.out_channels * shape.taps() <= cached_weights ||
          shape.batch * shape.out_places() >= least_winograd_places);
}

/// TensorFlow writes a convolution of signals as one of images, which may be a single column.
Convolution with_column_as_row(Convolution shape) {
  if (shape.axes[2].taps == 1) std::swap(shape.axes[1], shape.axes[2]);
  return shape;
}

/// Whether Toom and Cook's method suits the weights.
bool filters_signals(const Convolution& shape) {
  const auto& axes = shape.axes;
  return !shape.is_transposed && shape.groups == 1 && shape.taps() == axes[2].taps && axes[2].taps >= 3 &&
         axes[2].stride == 1 && std::min(shape.in_channels, shape.out_channels) >= least_signal_channels;
}

bool is_long_signal(const Convolution& shape) {
  const auto is_absent = [](const ConvolutionAxis& axis) { return axis.in == 1 && axis.out == 1 && axis.before == 0; };
  const auto& axes = shape.axes;
  return filters_signals(shape) && is_absent(axes[0]) && is_absent(axes[1]) &&
         axes[2].out >= std::max(least_signal_places, least_phase_places * axes[2].dilation);
}

}  // namespace

float* method_scratch(int64_t count) {
  thread_local Bytes memory;
  thread_local int64_t size = 0;
  if (count > size) {
    memory = allocate(count * int64_t{sizeof(float)});
    std::memset(memory.get(), 0, count * sizeof(float));
    size = count;
  }
  return reinterpret_cast<float*>(memory.get());
}

bool Filters::suit(const Convolution& shape) {
  const auto is_modest = [](const ConvolutionAxis& axis) {
    return axis.taps <= most_taps && axis.stride <= 64 && axis.taps * axis.dilation + axis.before <= most_reach;
  };
  return shape.in_channels > 0 && shape.out_channels > 0 &&
         std::all_of(shape.axes.begin(), shape.axes.end(), is_modest) && shape.taps() <= most_taps &&
         (shape.groups == 1 || shape.is_depthwise() || shape.out_channels >= least_group);
}

Filters::Filters(const Convolution& shape, Bytes weights)
    : shape_(shape),
      weights_(std::move(weights)),
      plain_{suits_depthwise_method(shape) ? depthwise_method : direct_method} {
  // Only its length tells which method a signal takes.
  if (filters_signals(with_column_as_row(shape))) return;
  const LazyMethod* likely = shortcut(shape);
  ready(likely != nullptr ? *likely : plain_);
}

const Method& Filters::ready(const LazyMethod& lazy) const {
  std::call_once(lazy.once,
                 [&] { lazy.method = lazy.make(&lazy == &signal_ ? with_column_as_row(shape_) : shape_, weights()); });
  return *lazy.method;
}

const Filters::LazyMethod* Filters::shortcut(const Convolution& shape) const {
  if (shape.is_transposed || shape.groups != 1) return nullptr;
  if (winograd_repays(shape)) return &winograd_;
  return is_long_signal(with_column_as_row(shape)) ? &signal_ : nullptr;
}

void Filters::convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const {
  if (shape.batch == 0 || shape.out_places() == 0) return;
  const LazyMethod* quick = shortcut(shape);
  if (quick != nullptr && ready(*quick).convolve(quick == &signal_ ? with_column_as_row(shape) : shape, data, epilogue))
    return;
  ready(plain_).convolve(shape, data, epilogue);
}

}  // namespace serrate::kernels
