#include "job/finishing.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "base/warnings.h"
#include "image/sampling.h"
#include "image/scans.h"
#include "io/nifti/nifti.h"
#include "kernels/images/labels.h"
#include "maths/operands.h"
#include "serrate/image.h"
#include "serrate/math.h"
#include "tensor/elements.h"
#include "tensor/samples.h"

namespace serrate::job {
namespace {

constexpr int64_t byte_labels = 256;
/// How many scores are restored at once on their way to labels.
constexpr int64_t slab_scores = int64_t{4} << 20;

Tensor as_floats(const Tensor& y) { return is_float(y.dtype()) ? y : y.astype(DType::float32); }

Tensor sigmoid(const Tensor& y) {
  const Operand operand = y;
  return maths::apply(kernels::Elementwise(kernels::Unary::sigmoid, y.dtype()), y.dtype(), std::array{&operand},
                      y.dtype());
}

Tensor strongest_channel(const Tensor& scores) {
  const int64_t channels = scores.size(0);
  if (channels > byte_labels || scores.dtype() != DType::float32) {
    return scores.argmax(0, {.keepdims = true}).astype(channels > byte_labels ? DType::int32 : DType::uint8);
  }
  const tensor::Layout& layout = tensor::layout_of(scores);
  Tensor labels = tensor::allocate_tensor(DType::uint8, reduced(layout, layout.structure.ids(0, 1), true));
  kernels::strongest_channels(reinterpret_cast<uint8_t*>(tensor::Access::data(labels).get()),
                              reinterpret_cast<const float*>(tensor::dense_values(scores).data.get()), channels,
                              labels.numel());
  return labels;
}

Tensor labels_of(const Tensor& scores, const Finishing& finishing) {
  return finishing.argmax ? strongest_channel(scores) : (scores >= *finishing.threshold).astype(DType::uint8);
}

void check_scores(const Tensor& y, const Finishing& finishing) {
  if (finishing.argmax && y.size(0) < 2) {
    fail(ErrorKind::value, "--argmax: expected several channels, got {}; --threshold makes labels of one", y.size(0));
  }
  if (y.numel() > 0 && is_float(y.dtype()) && std::isnan(y.max().item<double>())) {
    fail(ErrorKind::value, "the model gave NaN, which has no label");
  }
}

/// The scores of many classes on a fine grid can be far larger than anything else, so they never exist whole.
Tensor restored_labels(const Tensor& scores, const image::VoxelGrid& source, const Finishing& finishing) {
  // What the model did not see is background, whatever the threshold.
  const kernels::VoxelSampling sampling{.bounded = true, .fill = -std::numeric_limits<float>::infinity()};
  const int64_t plane = std::max<int64_t>(scores.size(0) * source.size[1] * source.size[2], 1);
  const int64_t depth = std::max<int64_t>(slab_scores / plane, 1);
  const Tensor floats = scores.dtype() == DType::float32 ? scores : scores.astype(DType::float32);
  std::vector<Tensor> slabs;
  for (int64_t start = 0; start < source.size[0]; start += depth) {
    const image::VoxelGrid slab{{std::min(depth, source.size[0] - start), source.size[1], source.size[2]},
                                image::regridded(source.affine, {static_cast<double>(start), 0, 0})};
    slabs.push_back(labels_of(image::sampled(floats, slab, sampling), finishing));
  }
  Tensor labels = concat(slabs, 1);
  image::set_grid(labels, source.affine);
  return labels;
}

Tensor restored(const Tensor& y) {
  // Between two labels there is no third.
  return image::restore(y, {is_float(y.dtype()) ? image::Mode::linear : image::Mode::nearest});
}

}  // namespace

Tensor place_on_grid(const Tensor& y, const Tensor& scan) {
  Tensor placed = io::as_nifti_scan(y);
  placed.set_meta(scan.meta());
  if (placed.affine()) return placed;
  const image::Triple size = image::size_of(placed);
  const image::VoxelGrid own = image::grid_of(io::as_nifti_scan(scan));
  for (const image::VoxelGrid& grid : {own, image::source_of(scan).value_or(own)}) {
    if (grid.size != size) continue;
    warn("the model does not tell where its result lies; it has the scan's sizes, so it is put on that grid");
    image::set_grid(placed, grid.affine);
    return placed;
  }
  fail(ErrorKind::value, "the model does not tell where its result lies, whose size {} is not the scan's {}",
       shape_text(size), shape_text(own.size));
}

Tensor finish(Tensor y, const Finishing& finishing) {
  const bool makes_labels = finishing.argmax || finishing.threshold;
  if (finishing.softmax) y = softmax(as_floats(y), 0);
  if (finishing.sigmoid) y = sigmoid(as_floats(y));
  if (makes_labels) check_scores(y, finishing);
  const bool restores = finishing.restore && y.ndim() == 4 && y.affine();
  const std::optional<image::VoxelGrid> source = restores ? image::source_of(y) : std::nullopt;
  if (makes_labels && source && !map_voxels(*source, image::grid_of(y).affine).is_exact) {
    y = restored_labels(y, *source, finishing);
  } else {
    // Where voxels only move, labelling first gives the same and moves less.
    if (makes_labels) y = labels_of(y, finishing);
    if (source) y = restored(y);
  }
  return finishing.largest_component ? image::largest_component(y) : y;
}

}  // namespace serrate::job
