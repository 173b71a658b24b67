#include "kernels/bfloat16/filters.h"

#include <algorithm>
#include <utility>

namespace serrate::kernels {

bool BFloat16Filters::suit(const Convolution& shape) {
  // With fewer results to a place, copying its receptive field takes longer than the float32 products do.
  constexpr int64_t least_unfolded_channels = 12;
  // Along one axis, float32 has Toom and Cook's method, which saves more than half of the products of a long kernel.
  const ConvolutionAxis& last = shape.axes[2];
  const bool is_long_filter = last.taps == shape.taps() && last.taps > 3 && last.stride == 1 && shape.groups == 1;
  if (is_long_filter && !shape.is_transposed && std::min(shape.in_channels, shape.out_channels) >= 32) return false;
  const bool copies_little = shape.taps() == 1 || BFloat16Winograd::suits(shape);
  return shape.in_channels % 2 == 0 && (copies_little || shape.out_channels >= least_unfolded_channels);
}

BFloat16Filters::BFloat16Filters(const Convolution& shape, Bytes weights, BFloat16Products products)
    : shape_(shape),
      weights_(std::move(weights)),
      products_(products),
      has_winograd_(products != BFloat16Products::matrices && BFloat16Winograd::suits(shape)) {
  if (has_winograd_ && BFloat16Winograd::usually_repays(shape)) {
    winograd();
  } else {
    unfolded();
  }
  if (!has_winograd_) weights_ = nullptr;
}

const UnfoldedConvolution& BFloat16Filters::unfolded() const {
  std::call_once(unfolded_once_, [&] {
    unfolded_ = std::make_unique<UnfoldedConvolution>(shape_, reinterpret_cast<float*>(weights_.get()), products_);
  });
  return *unfolded_;
}

const BFloat16Winograd& BFloat16Filters::winograd() const {
  std::call_once(winograd_once_, [&] {
    winograd_ = std::make_unique<BFloat16Winograd>(shape_, reinterpret_cast<float*>(weights_.get()));
  });
  return *winograd_;
}

void BFloat16Filters::convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const {
  if (shape.batch == 0 || shape.out_places() == 0) return;
  if (!has_winograd_ || !BFloat16Winograd::repays(shape)) return unfolded().convolve(shape, data, epilogue);
  if (winograd().convolve(shape, data, epilogue)) return;
  if (shape.batch == 1) return unfolded().convolve(shape, data, epilogue);
  // The methods round differently, so only the samples that are not finite may take the other.
  Convolution one = shape;
  one.batch = 1;
  for (int64_t sample = 0; sample < shape.batch; ++sample) {
    const int64_t in = sample * shape.in_places() * shape.in_channels;
    const int64_t out = sample * shape.out_places() * shape.out_channels;
    convolve(one, {data.out.from(out), data.x.from(in), data.residual.from(out)}, epilogue);
  }
}

}  // namespace serrate::kernels
