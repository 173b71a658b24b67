#include "job/postprocessing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "base/fail.h"
#include "base/types.h"
#include "image/sampling.h"
#include "image/scans.h"
#include "io/scan_files.h"
#include "job/scan_view.h"
#include "kernels/images/labels.h"
#include "maths/operands.h"
#include "serrate/image.h"
#include "serrate/math.h"
#include "tensor/elements.h"
#include "tensor/samples.h"

namespace serrate::job {
namespace {

using Kind = PostStep::Kind;

constexpr int64_t byte_labels = 256;
/// How many scores are restored at once on their way to labels.
constexpr int64_t slab_scores = int64_t{4} << 20;
/// Stands in for an infinite score. The difference of two of them is still finite.
constexpr double largest_score = 1e38;

/// One output on its way through the steps.
struct Output {
  Tensor y;
  std::optional<int> class_axis;
  bool holds_labels = false;
  /// The grid that it still has to be restored to. Then `y` is (C, I, J, K).
  std::optional<image::VoxelGrid> target;
};

Tensor as_floats(const Tensor& y) { return is_float(y.dtype()) ? y : y.astype(DType::float32); }

Tensor sigmoid(const Tensor& y) {
  const Operand operand = y;
  return maths::apply(kernels::Elementwise(kernels::Unary::sigmoid, y.dtype()), y.dtype(), std::array{&operand},
                      y.dtype());
}

/// The class axis, for a step that compares classes. `instead` is the step for a single channel.
int axis_of_classes(const Output& output, std::string_view flag, std::string_view instead) {
  if (!output.class_axis) {
    fail(ErrorKind::value,
         "{}: cannot tell which axis of the output {} holds the classes; say it with --class-axis, or use {} if there "
         "is one class",
         flag, tensor::layout_of(output.y).structure.text(), instead);
  }
  const int64_t classes = output.y.size(*output.class_axis);
  if (classes >= 2) return *output.class_axis;
  fail(ErrorKind::value,
       "{}: expected several channels, got {}; use {} for one, or --class-axis if the classes lie on another axis",
       flag, classes, instead);
}

Tensor strongest_class(const Tensor& scores, int axis) {
  const int64_t classes = scores.size(axis);
  if (axis != 0 || classes > byte_labels || scores.dtype() != DType::float32) {
    return scores.argmax(axis, {.keepdims = true}).astype(classes > byte_labels ? DType::int32 : DType::uint8);
  }
  const tensor::Layout& layout = tensor::layout_of(scores);
  Tensor labels = tensor::allocate_tensor(DType::uint8, reduced(layout, layout.structure.ids(0, 1), true));
  kernels::strongest_channels(reinterpret_cast<uint8_t*>(tensor::Access::data(labels).get()),
                              reinterpret_cast<const float*>(tensor::dense_values(scores).data.get()), classes,
                              labels.numel());
  return labels;
}

/// Restores scores and labels them slab by slab, since the scores of many classes on a fine grid can outgrow memory.
Tensor restored_labels(Tensor scores, const image::VoxelGrid& target, FunctionRef<Tensor(const Tensor&)> label) {
  if (scores.dtype() != DType::float32) scores = scores.astype(DType::float32);
  // Interpolating an infinite score would give NaN, and so label 0.
  if (!std::isfinite(scores.min().item<double>()) || !std::isfinite(scores.max().item<double>())) {
    scores = clip(scores, -largest_score, largest_score);
  }
  // What the model did not see is background, whatever the threshold.
  const kernels::VoxelSampling sampling{.bounded = true, .fill = -std::numeric_limits<float>::infinity()};
  const int64_t plane = std::max<int64_t>(scores.size(0) * target.size[1] * target.size[2], 1);
  const int64_t depth = std::max<int64_t>(slab_scores / plane, 1);
  std::vector<Tensor> slabs;
  for (int64_t start = 0; start < target.size[0]; start += depth) {
    const image::VoxelGrid slab{{std::min(depth, target.size[0] - start), target.size[1], target.size[2]},
                                image::regridded(target.affine, {static_cast<double>(start), 0, 0})};
    slabs.push_back(label(image::sampled(scores, slab, sampling)));
  }
  Tensor labels = concat(slabs, 1);
  image::set_grid(labels, target.affine);
  return labels;
}

void make_labels(Output& output, const PostStep& step, bool allows_nan) {
  const bool is_argmax = step.kind == Kind::argmax;
  const int axis = is_argmax ? axis_of_classes(output, "--argmax", "--threshold") : 0;
  Tensor& y = output.y;
  if (y.numel() > 0 && is_float(y.dtype()) && std::isnan(y.max().item<double>())) {
    if (!allows_nan) fail(ErrorKind::value, "the model gave NaN, which has no label; --allow-nan labels it 0");
    // With NaN in all classes the first one wins, whichever had it.
    if (is_argmax) y = where(isnan(y).any(axis, {.keepdims = true}), std::numeric_limits<double>::quiet_NaN(), y);
  }
  const auto label = [&](const Tensor& scores) {
    return is_argmax ? strongest_class(scores, axis) : (scores >= step.threshold).astype(DType::uint8);
  };
  // Where voxels only move, labelling first gives the same and moves less.
  const bool interpolates = output.target && y.numel() > 0 && (is_argmax || !output.holds_labels) &&
                            !map_voxels(*output.target, image::grid_of(y).affine).is_exact;
  y = interpolates ? restored_labels(y, *std::exchange(output.target, std::nullopt), label) : label(y);
  output.holds_labels = true;
}

void restore_output(Output& output) {
  if (!output.target) return;
  tensor::name_source(output.y.meta(), output.target->size, output.target->affine);
  const bool interpolates = is_float(output.y.dtype()) && !output.holds_labels;
  output.y = image::restore(output.y, {interpolates ? image::Mode::linear : image::Mode::nearest});
  output.target.reset();
}

/// Restoring comes as late as it can, because `make_labels` can do it without holding all the restored scores.
Tensor apply_steps(Output output, const Options& options) {
  for (const PostStep& step : options.postprocessing) {
    switch (step.kind) {
      case Kind::softmax:
        output.y = softmax(as_floats(output.y), axis_of_classes(output, "--softmax", "--sigmoid"));
        break;
      case Kind::sigmoid: output.y = sigmoid(as_floats(output.y)); break;
      case Kind::argmax:
      case Kind::threshold: make_labels(output, step, options.allow_nan); break;
      case Kind::largest_component:
        restore_output(output);
        output.y = image::largest_component(output.y);
        break;
    }
  }
  restore_output(output);
  return output.y;
}

/// The grids of the volume that the model's result lies on, or else of the first.
const VolumeGrids& grids_for(const Tensor& scan, const Sample& sample) {
  const auto found = std::find_if(sample.grids.begin(), sample.grids.end(), [&](const VolumeGrids& grids) {
    return scan.affine() ? is_same_grid(grids.seen, image::grid_of(scan)) : grids.seen.size == image::size_of(scan);
  });
  return found != sample.grids.end() ? *found : sample.grids.front();
}

/// The grid of a result whose place the graph does not tell.
image::Affine assumed_affine(const image::Triple& size, const VolumeGrids& grids, bool is_allowed) {
  constexpr std::string_view cause = "the model does not tell where its result lies";
  if (size != grids.seen.size && size != grids.own.size) {
    fail(ErrorKind::value, "{}, whose size {} is not the scan's {}", cause, shape_text(size),
         shape_text(grids.seen.size));
  }
  if (!is_allowed)
    fail(ErrorKind::value, "{}; if each voxel lies where the scan's does, say so with --same-grid", cause);
  return size == grids.seen.size ? grids.seen.affine : grids.own.affine;
}

bool has_moved(const Sample& sample) {
  return std::any_of(sample.grids.begin(), sample.grids.end(),
                     [](const VolumeGrids& grids) { return !is_same_grid(grids.own, grids.seen); });
}

/// Whether the result has a place on one of the sample's grids, or needs one to be saved or restored.
bool is_on_grid(const Tensor& y, const OutputTraits& traits, const Sample& sample, const Options& options) {
  // A made-up grid serves only to undo steps.
  if (sample.grids.empty() || (sample.is_plain_array && !(options.restore && has_moved(sample)))) return false;
  if (const std::vector<int> spatial = y.spatial_axes(); !spatial.empty()) {
    return traits.is_volume || std::any_of(spatial.begin(), spatial.end(), [&](int axis) { return y.size(axis) > 1; });
  }
  return traits.is_volume && (sample.is_scan || options.same_grid || (options.restore && has_moved(sample)));
}

Tensor postprocess_volume(const ScanView& view, const OutputTraits& traits, const Sample& sample,
                          const Options& options) {
  Output output{view.scan(), 0, traits.holds_labels(sample)};
  const VolumeGrids& grids = grids_for(output.y, sample);
  if (!output.y.affine()) image::set_grid(output.y, assumed_affine(image::size_of(output.y), grids, options.same_grid));
  if ((options.class_axis || sample.is_plain_array) && traits.class_axis && traits.class_axis != view.channel_axis()) {
    fail(ErrorKind::value, "the classes lie on axis {} of the output, which is one of the scan's spatial axes",
         *traits.class_axis);
  }
  if (grids.notes) output.y.set_meta(grids.notes->meta());
  if (options.restore) output.target = grids.own;
  return apply_steps(std::move(output), options);
}

Tensor postprocess_array(const Tensor& y, const OutputTraits& traits, const Sample& sample, const Options& options) {
  const int rank = y.ndim() - (traits.has_batch_axis ? 1 : 0);
  if (rank != 4 && options.has(Kind::largest_component)) {
    fail(ErrorKind::value, "--largest-component: expected a volume (C, I, J, K), got shape {}",
         tensor::layout_of(y).structure.text());
  }
  const std::optional<int> class_axis = y.ndim() == traits.rank ? traits.class_axis : options.class_axis;
  return apply_steps({y, class_axis, traits.holds_labels(sample)}, options);
}

}  // namespace

bool OutputTraits::holds_labels(const Sample& sample) const {
  return label_inputs && std::includes(sample.label_inputs.begin(), sample.label_inputs.end(), label_inputs->begin(),
                                       label_inputs->end());
}

Tensor postprocess_output(Tensor y, const OutputTraits& traits, const Sample& sample, const Options& options) {
  const bool is_saved_as_scan = sample.is_scan && traits.is_volume;
  const bool loses_batch_axis =
      !is_saved_as_scan && sample.batch_axis_added && traits.has_batch_axis && y.ndim() > 0 && y.size(0) == 1;
  if (is_on_grid(y, traits, sample, options)) {
    const ScanView view(y, sample.is_plane ? 2 : 3);
    y = postprocess_volume(view, traits, sample, options);
    if (!is_saved_as_scan) y = view.with_own_axes(y);
  } else if (traits.runs_along_scan && options.restore && has_moved(sample)) {
    fail(ErrorKind::value,
         "the result runs along the scan but is no volume, so the steps cannot be undone; --no-restore saves it as the "
         "model gives it");
  } else if (!options.postprocessing.empty()) {
    y = postprocess_array(y, traits, sample, options);
  }
  if (loses_batch_axis) y = y.index({0});
  if (sample.is_plain_array) y.set_affine(std::nullopt);
  if (sample.record || y.meta().size() > 0) y.set_meta(sample.record ? sample.record->meta() : Meta());
  // Bytes that the model itself gives may be colours, as its scan's are.
  const bool is_labels = !options.postprocessing.empty() || itemsize(y.dtype()) > 1;
  return is_saved_as_scan && is_labels && !is_float(y.dtype()) ? io::as_labels(y) : y;
}

}  // namespace serrate::job
