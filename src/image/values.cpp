// The steps that keep the grid.

#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "image/scans.h"
#include "kernels/images/intensity.h"
#include "kernels/images/labels.h"
#include "serrate/image.h"
#include "serrate/math.h"
#include "tensor/elements.h"

namespace serrate::image {
namespace {

/// Uninitialised, with all the metadata of the scan.
Tensor floats_like(const Tensor& scan) {
  const tensor::Layout& layout = tensor::layout_of(scan);
  return tensor::allocate_tensor(DType::float32, contiguous_layout(layout.structure, layout.metadata));
}

MetaValue value_of(const std::optional<double>& number) { return number ? MetaValue(*number) : MetaValue(); }

kernels::IntensityMap map_of_range(const Tensor& scan, const IntensityRange& range) {
  if (!range.low || !range.high) check_finite(scan);
  const double low = range.low ? *range.low : scan.min().item<double>();
  const double high = range.high ? *range.high : scan.max().item<double>();
  if (low < high) return {.origin = low, .factor = 1 / (high - low), .clips = true};
  // All voxels lie at or past one end of the range.
  return {.factor = 0, .offset = range.high ? 1.0 : 0.0};
}

void normalize_into(const Tensor& out, const Tensor& scan, bool nonzero) {
  const Voxels voxels(scan);
  const kernels::IntensityMoments moments = kernels::intensity_moments(voxels.block, nonzero);
  if (!std::isfinite(moments.mean)) check_finite(scan);
  const double factor = moments.spread > 0 ? std::sqrt(static_cast<double>(moments.count) / moments.spread) : 1;
  kernels::map_intensity(Voxels(out).block, voxels.block,
                         {.origin = moments.mean, .factor = factor, .keeps_zeros = nonzero});
}

/// A copy in which equal labels have equal bits.
Tensor labels_in(const Tensor& scan) {
  if (!is_float(scan.dtype())) return scan.copy();
  if (!equal(scan, floor(scan)).all().item<bool>()) {
    fail(ErrorKind::value, "expected labels, got {} with fractions or NaN; take the argmax or a threshold first",
         name(scan.dtype()));
  }
  // Adding 0 turns -0 into 0.
  return (scan + 0).copy();
}

}  // namespace

Tensor scale_intensity(const Tensor& x, const IntensityRange& range) {
  const MetaValue low = value_of(range.low);
  const MetaValue high = value_of(range.high);
  const bool is_finite = std::isfinite(range.low.value_or(0)) && std::isfinite(range.high.value_or(0));
  if (!is_finite || (range.low && range.high && *range.low >= *range.high)) {
    fail(ErrorKind::value, "scale_intensity: expected a finite low below a finite high, got {} and {}", low.str(),
         high.str());
  }
  return for_each_scan(x, {"scale_intensity", {{"low", low}, {"high", high}}, DType::float32}, [&](const Tensor& scan) {
    Tensor result = floats_like(scan);
    if (scan.numel() > 0) kernels::map_intensity(Voxels(result).block, Voxels(scan).block, map_of_range(scan, range));
    return result;
  });
}

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
  const Step step{"normalize", {{"nonzero", options.nonzero}, {"per_channel", options.per_channel}}, DType::float32};
  return for_each_scan(x, step, [&](const Tensor& scan) {
    Tensor result = floats_like(scan);
    const int64_t together = options.per_channel ? 1 : scan.size(0);
    for (int64_t channel = 0; channel < scan.size(0); channel += together) {
      const Slice channels{channel, channel + together};
      normalize_into(result.index({channels}), scan.index({channels}), options.nonzero);
    }
    return result;
  });
}

Tensor largest_component(const Tensor& x) {
  return for_each_scan(x, {"largest_component"}, [](const Tensor& scan) {
    Tensor result = labels_in(scan);
    for (const Tensor& channel : result.unbind()) {
      kernels::keep_largest_components(*tensor::contiguous_start(channel), channel.dtype(), size_of(channel));
    }
    return result;
  });
}

}  // namespace serrate::image
