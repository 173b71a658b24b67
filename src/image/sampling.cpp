// The steps that change the grid.

#include "image/sampling.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/fail.h"
#include "base/types.h"
#include "image/margins.h"
#include "image/scans.h"
#include "kernels/copy.h"
#include "kernels/images/labels.h"
#include "serrate/image.h"
#include "serrate/math.h"
#include "tensor/elements.h"

namespace serrate::image {
namespace {

using kernels::VoxelPositions;
using kernels::VoxelSampling;

/// A length this close to a half counts as one, so that a scan and its labels, whose affines differ by rounding, are
/// resampled to one size.
constexpr double tie_tolerance = 1e-3;
constexpr double longest_axis = 0x1p40;

std::byte* data_of(const Tensor& scan) { return tensor::Access::data(scan).get(); }

std::optional<Affine> affine_after(const Tensor& scan, const Reals& start, const Reals& step) {
  const std::optional<Affine> affine = affine_of(scan);
  return affine ? std::optional(regridded(*affine, start, step)) : std::nullopt;
}

/// Returns true if nothing is left to sample: the result is empty, or the source is and the result has been filled.
bool settle_empty(const Tensor& result, const Tensor& scan, const VoxelSampling& sampling) {
  if (result.numel() == 0) return true;
  if (scan.numel() > 0) return false;
  if (!sampling.bounded)
    fail(ErrorKind::value, "expected voxels to sample, got the size {}", shape_text(size_of(scan)));
  const float fill = sampling.nearest ? 0 : sampling.fill;
  tensor::fill_contiguous(result, &fill, DType::float32);
  return true;
}

/// Turns each index j into `start + step × j`.
VoxelPositions stepped(VoxelPositions indices, const Reals& start, const Reals& step) {
  for (int axis = 0; axis < 3; ++axis) {
    for (double& index : indices[axis]) index = start[axis] + step[axis] * index;
  }
  return indices;
}

/// The scan on a grid of this size, whose voxel j lies at `start + step × j`. It reads at `positions(those places)`.
template <class Positions = std::identity>
Tensor resampled(const Tensor& scan, const Reals& start, const Reals& step, const Triple& size, bool nearest,
                 const Positions& positions = {}) {
  Tensor result = new_scan(scan, nearest ? scan.dtype() : DType::float32, size, affine_after(scan, start, step));
  note_margins(result, scan);
  if (settle_empty(result, scan, {})) return result;
  kernels::sample_voxels(data_of(result), Voxels(scan).block, positions(stepped(plain_indices(size), start, step)),
                         {.nearest = nearest});
  return result;
}

Tensor sampled_at(const Tensor& scan, const VoxelGrid& target, const VoxelSampling& sampling, bool fills_margins) {
  const VoxelMap map = map_voxels(target, grid_of(scan).affine);
  Tensor result = new_scan(scan, sampling.nearest ? scan.dtype() : DType::float32, target.size, target.affine);
  result.meta().erase(margins_key);
  if (settle_empty(result, scan, sampling)) return result;
  if (map.axes) {
    const VoxelPositions indices = fills_margins ? indices_within_margins(scan, target) : plain_indices(target.size);
    kernels::sample_voxels(data_of(result), Voxels(turned(scan, {*map.axes})).block,
                           stepped(indices, map.start, map.step), sampling);
  } else {
    kernels::warp_voxels(data_of(result), target.size, Voxels(scan).block, map.matrix, sampling);
  }
  return result;
}

/// A copy of the box from `start`, with zeros where that lies outside the scan.
Tensor boxed(const Tensor& scan, const Triple& start, const Triple& size) {
  const Reals corner{static_cast<double>(start[0]), static_cast<double>(start[1]), static_cast<double>(start[2])};
  Tensor result = new_scan(scan, scan.dtype(), size, affine_after(scan, corner, {1, 1, 1}));
  std::vector<Index> from{all};
  std::vector<Index> to{all};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t first = std::max<int64_t>(start[axis], 0);
    const int64_t stop = std::max(first, std::min(start[axis] + size[axis], scan.size(axis + 1)));
    from.emplace_back(Slice{first, stop});
    to.emplace_back(Slice{first - start[axis], stop - start[axis]});
  }
  const Tensor inside = result.index(to);
  const uint8_t zero = 0;
  if (inside.numel() < result.numel()) tensor::fill_contiguous(result, &zero, DType::uint8);
  if (inside.numel() > 0) kernels::copy(Voxels(inside).block, Voxels(scan.index(from)).block);
  return result;
}

int64_t resampled_length(int64_t length, double step) {
  if (length == 0) return 0;
  const double exact = static_cast<double>(length - 1) / step + 1;
  if (!(exact < longest_axis)) fail(ErrorKind::value, "cannot allocate an axis of {:g} voxels", exact);
  const auto lower = static_cast<int64_t>(exact);
  const double part = exact - static_cast<double>(lower);
  const bool goes_up = std::abs(part - 0.5) <= tie_tolerance ? lower % 2 == 1 : part > 0.5;
  return lower + (goes_up ? 1 : 0);
}

/// MONAI scales its positions to the outer edges of both grids, and then reads them as the outer voxels' centres.
/// For 12 slices of 5 mm and a new spacing of 1 mm, the 56 samples run from slice 0.37 to slice 10.63.
void align_corners(double& start, double& step, int64_t old_length, int64_t new_length) {
  if (old_length < 2) return;
  const double shrink = static_cast<double>(old_length - 1) / static_cast<double>(old_length);
  start = (new_length < 2 ? 0.5 : 0.5 - 0.5 * step) * shrink;
  if (new_length >= 2) step *= shrink * static_cast<double>(new_length) / static_cast<double>(new_length - 1);
}

/// PyTorch's `nearest-exact`, whose float32 rounding decides the ties.
double nearest_exact(int64_t j, int64_t old_length, int64_t new_length) {
  const float scale = static_cast<float>(old_length) / static_cast<float>(new_length);
  const auto position = static_cast<float>((static_cast<double>(j) + 0.5) * scale - 0.5);
  return std::floor(position + 0.5F);
}

void check_size(const Triple& size, std::string_view step) {
  if (*std::min_element(size.begin(), size.end()) >= 1) return;
  fail(ErrorKind::value, "{}: expected a size of positive numbers, got {}", step, shape_text(size));
}

/// For each channel, whether it is sampled by the nearest voxel.
std::vector<bool> nearest_channels(const Tensor& scan, Mode mode) {
  std::vector<bool> nearest(scan.size(0), mode == Mode::nearest);
  if (mode != Mode::automatic || is_float(scan.dtype())) return nearest;
  for (int64_t channel = 0; channel < scan.size(0); ++channel) {
    nearest[channel] =
        scan.dtype() == DType::boolean || kernels::looks_like_labels(Voxels(scan.index({channel})).block);
  }
  return nearest;
}

/// As `for_each_scan`, for a step that interpolates. Calls `sample(scan, its place in the batch, nearest)`, and records
/// the mode that it chose.
Tensor interpolate_scans(const Tensor& x, Step step, Mode mode,
                         FunctionRef<Tensor(const Tensor&, int64_t, bool)> sample) {
  const bool keeps_type = mode == Mode::nearest || (mode == Mode::automatic && !is_float(x.dtype()));
  if (!keeps_type) step.dtype = DType::float32;
  step.changes_grid = true;
  MetaValue& recorded = step.arguments.emplace_back("mode", MetaValue()).second;
  return for_each_scan(x, step, [&](const Tensor& scan, int64_t place) {
    const std::vector<bool> nearest = nearest_channels(scan, mode);
    const int64_t count = std::count(nearest.begin(), nearest.end(), true);
    const bool is_mixed = count > 0 && count < scan.size(0);
    const bool is_nearest = keeps_type && count == scan.size(0);
    const MetaValue name = is_nearest ? "nearest" : "linear";
    recorded = is_mixed || (place > 0 && recorded != name) ? "mixed" : name;
    Tensor result = sample(scan, place, is_nearest);
    for (int64_t channel = 0; is_mixed && channel < scan.size(0); ++channel) {
      if (!nearest[channel]) continue;
      const Slice one{channel, channel + 1};
      kernels::copy(Voxels(result.index({one})).block, Voxels(sample(scan.index({one}), place, true)).block);
    }
    return result;
  });
}

/// The affine of a scan without orientation is a convention, which says nothing about where another file's voxels lie.
void check_same_world(const Tensor& scan, const Tensor& target) {
  if (tensor::is_oriented(scan.meta()) == tensor::is_oriented(target.meta())) return;
  const std::optional<VoxelGrid> own = source_of(scan);
  const std::optional<VoxelGrid> other = source_of(target);
  if (!own || !other || !tensor::are_different_grids(own->affine, other->affine, 3)) return;
  fail(ErrorKind::value, "only one of the two scans has a known orientation; assign the affine of the other");
}

/// The scan's voxels on a grid that differs by flips, permutations and whole voxels.
Tensor moved(const Tensor& scan, const VoxelGrid& target, const VoxelMap& map) {
  Orientation orientation{*map.axes};
  Triple start{};
  for (int axis = 0; axis < 3; ++axis) {
    orientation.flipped[axis] = map.step[axis] < 0;
    start[axis] = static_cast<int64_t>(map.start[axis]);
    if (orientation.flipped[axis]) start[axis] = scan.size(1 + orientation.axes[axis]) - 1 - start[axis];
  }
  Tensor result = boxed(turned(scan, orientation), start, target.size);
  set_grid(result, target.affine);
  return result;
}

Tensor foreground_box(const Tensor& scan, const Triple& margin) {
  const Tensor mask = greater(scan, 0);
  const Tensor columns = mask.any({0, 1});
  const std::array<Tensor, 3> profiles{mask.any({0, 2, 3}), columns.any(1), columns.any(0)};
  Triple start{};
  Triple size{};
  for (int axis = 0; axis < 3; ++axis) {
    const auto found = profiles[axis].tolist<std::vector<uint8_t>>();
    const int64_t first = std::find(found.begin(), found.end(), 1) - found.begin();
    const int64_t stop = found.rend() - std::find(found.rbegin(), found.rend(), 1);
    if (stop == 0) break;
    start[axis] = first - margin[axis];
    size[axis] = checked_add(stop - first, checked_multiply(2, margin[axis]));
  }
  return boxed(scan, start, size);
}

}  // namespace

Tensor turned(const Tensor& scan, const Orientation& orientation) {
  std::vector<int> flipped;
  for (int axis = 0; axis < 3; ++axis) {
    if (orientation.flipped[axis]) flipped.push_back(axis + 1);
  }
  return scan.permute({0, orientation.axes[0] + 1, orientation.axes[1] + 1, orientation.axes[2] + 1}).flip(flipped);
}

Tensor sampled(const Tensor& scan, const VoxelGrid& target, const VoxelSampling& sampling) {
  return sampled_at(scan, target, sampling, true);
}

Tensor orient(const Tensor& x, std::string_view axes) {
  const Orientation wanted = parse_orientation(axes);
  return for_each_scan(x, {"orient", {{"axes", letters_of(wanted)}}, {}, true}, [&](const Tensor& scan) {
    if (!tensor::is_oriented(scan.meta())) {
      fail(ErrorKind::value, "the scan's orientation is unknown, since its file has neither a qform nor an sform");
    }
    const Orientation own = orientation_of(grid_of(scan).affine);
    Orientation change;
    for (int axis = 0; axis < 3; ++axis) {
      change.axes[axis] =
          static_cast<int>(std::find(own.axes.begin(), own.axes.end(), wanted.axes[axis]) - own.axes.begin());
      change.flipped[axis] = own.flipped[change.axes[axis]] != wanted.flipped[axis];
    }
    return turned(scan, change);
  });
}

Tensor resample(const Tensor& x, const Reals& spacing, const ResampleOptions& options) {
  if (!std::all_of(spacing.begin(), spacing.end(), [](double length) { return length > 0 && std::isfinite(length); })) {
    fail(ErrorKind::value, "resample: expected a spacing of positive numbers, got {}", tuple_of(spacing).str());
  }
  const Step record{"resample", {{"spacing", tuple_of(spacing)}, {"align_corners", options.align_corners}}};
  return interpolate_scans(x, record, options.mode, [&](const Tensor& scan, int64_t /*place*/, bool nearest) {
    const VoxelGrid grid = grid_of(scan);
    check_invertible(grid.affine);
    Reals start{};
    Reals step = spacing_of(grid.affine);
    Triple size{};
    for (int axis = 0; axis < 3; ++axis) {
      step[axis] = spacing[axis] / step[axis];
      size[axis] = resampled_length(grid.size[axis], step[axis]);
      if (options.align_corners) align_corners(start[axis], step[axis], grid.size[axis], size[axis]);
    }
    return resampled(scan, start, step, size, nearest);
  });
}

Tensor resample_like(const Tensor& x, const Tensor& target, const SampleOptions& options) {
  const bool each_has_own = is_batch(target);
  if (each_has_own && (x.ndim() < 4 || (x.ndim() < target.ndim() && !is_batch(x)) || x.size(0) != target.size(0))) {
    fail(ErrorKind::value, "resample_like: expected one target, or one for each sample of shape {}, got shape {}",
         tensor::layout_of(x).structure.text(), tensor::layout_of(target).structure.text());
  }
  return interpolate_scans(x, {"resample_like"}, options.mode, [&](const Tensor& scan, int64_t place, bool nearest) {
    const Tensor like = each_has_own ? target.index({place}) : target;
    const VoxelGrid grid = grid_of(like);
    check_same_world(scan, like);
    Tensor result = sampled_at(scan, grid, {.nearest = nearest, .bounded = true, .half_open = true}, false);
    // A file that is saved from the result is to lie on the target's file, whichever form a viewer reads.
    result.meta().erase(tensor::target_forms_key);
    for (const std::string_view key : {tensor::source_forms_key, tensor::target_forms_key}) {
      const MetaValue forms = tensor::scan_entry(like.meta(), key);
      if (forms.kind() == MetaValue::Kind::dict) result.meta().put(tensor::target_forms_key, forms);
    }
    return result;
  });
}

Tensor resize(const Tensor& x, const Triple& size, const SampleOptions& options) {
  check_size(size, "resize");
  const Step record{"resize", {{"size", tuple_of(size)}}};
  return interpolate_scans(x, record, options.mode, [&](const Tensor& scan, int64_t /*place*/, bool nearest) {
    const Triple old = size_of(scan);
    Reals start{};
    Reals step{};
    for (int axis = 0; axis < 3; ++axis) {
      step[axis] = static_cast<double>(old[axis]) / static_cast<double>(size[axis]);
      start[axis] = (step[axis] - 1) / 2;
    }
    return resampled(scan, start, step, size, nearest, [&](VoxelPositions positions) {
      for (int axis = 0; nearest && axis < 3; ++axis) {
        for (int64_t j = 0; j < size[axis]; ++j) positions[axis][j] = nearest_exact(j, old[axis], size[axis]);
      }
      return positions;
    });
  });
}

Tensor pad_or_crop(const Tensor& x, const Triple& size) {
  check_size(size, "pad_or_crop");
  return for_each_scan(x, {"pad_or_crop", {{"size", tuple_of(size)}}, {}, true}, [&](const Tensor& scan) {
    Triple start = size_of(scan);
    for (int axis = 0; axis < 3; ++axis) {
      const int64_t length = start[axis];
      start[axis] = length > size[axis] ? length / 2 - size[axis] / 2 : -((size[axis] - length) / 2);
    }
    return boxed(scan, start, size);
  });
}

Tensor crop_foreground(const Tensor& x, const Triple& margin) {
  if (*std::min_element(margin.begin(), margin.end()) < 0) {
    fail(ErrorKind::value, "crop_foreground: expected a margin of 0 or more, got {}", shape_text(margin));
  }
  return for_each_scan(x, {"crop_foreground", {{"margin", tuple_of(margin)}}, {}, true},
                       [&](const Tensor& scan) { return foreground_box(scan, margin); });
}

Tensor restore(const Tensor& y, const SampleOptions& options) {
  const Mode mode = options.mode == Mode::automatic && !is_float(y.dtype()) ? Mode::nearest : options.mode;
  return interpolate_scans(y, {"restore"}, mode, [&](const Tensor& scan, int64_t /*place*/, bool nearest) {
    const std::optional<VoxelGrid> source = source_of(scan);
    if (!source) {
      fail(ErrorKind::value, "expected the metadata \"{}\" and \"{}\", which loading a scan sets, got {}",
           source_shape_key, source_affine_key, scan.meta().size() == 0 ? "none" : MetaValue(scan.meta().keys()).str());
    }
    const VoxelMap map = map_voxels(*source, grid_of(scan).affine);
    Tensor result = map.is_exact && !scan.meta().contains(margins_key)
                        ? moved(scan, *source, map)
                        : sampled(scan, *source, {.nearest = nearest || map.is_exact, .bounded = true});
    result.meta().erase(tensor::target_forms_key);
    return result;
  });
}

}  // namespace serrate::image
