#include "kernels/convolution/filters.h"

#include <algorithm>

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

}  // namespace

bool Filters::suit(const Convolution& shape) {
  const auto is_modest = [](const ConvolutionAxis& axis) {
    return axis.taps <= most_taps && axis.stride <= 64 && axis.taps * axis.dilation + axis.before <= most_reach;
  };
  const bool is_depthwise = shape.in_channels == 1 && shape.out_channels == 1;
  return shape.in_channels > 0 && shape.out_channels > 0 &&
         std::all_of(shape.axes.begin(), shape.axes.end(), is_modest) && shape.taps() <= most_taps &&
         (shape.groups == 1 || is_depthwise || shape.out_channels >= least_group);
}

Filters::Filters(const Convolution& shape, Bytes weights) : shape_(shape), weights_(std::move(weights)) {
  ready(winograd_repays(0) ? winograd_ : direct_);
}

const Method& Filters::ready(const LazyMethod& lazy) const {
  std::call_once(lazy.once, [&] { lazy.method = lazy.make(shape_, weights()); });
  return *lazy.method;
}

bool Filters::winograd_repays(int64_t places) const {
  const auto is_dense = [](const ConvolutionAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  const auto& axes = shape_.axes;
  return !shape_.is_transposed && shape_.groups == 1 && axes[0].taps <= 3 && axes[1].taps == 3 && axes[2].taps == 3 &&
         std::all_of(axes.begin(), axes.end(), is_dense) && shape_.in_channels >= least_winograd_channels &&
         (shape_.in_channels * shape_.out_channels * shape_.taps() <= cached_weights ||
          places >= least_winograd_places);
}

void Filters::convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const {
  if (shape.batch == 0 || shape.out_places() == 0) return;
  const int64_t places = shape.batch * shape.out_places();
  if (!winograd_repays(places) || !ready(winograd_).convolve(shape, data, epilogue)) {
    ready(direct_).convolve(shape, data, epilogue);
  }
  apply_curve(epilogue, data.out, places * shape.groups * shape.out_channels);
}

}  // namespace serrate::kernels
