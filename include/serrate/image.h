#pragma once

// Scans. Each step takes one sample (C, I, J, K) or a ragged batch of them, leaves it unchanged, keeps the geometry
// true, and appends its name and arguments to the entry "steps". The conventions are MONAI's.

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "serrate/tensor.h"

namespace serrate::image {

/// Linear gives float32; nearest keeps the type. Automatic is nearest for labels and linear for intensities. Floats are
/// intensities and bool is labels. Integers are labels to `restore`; the other steps look at the values of each
/// channel, since a CT is stored in integers too.
enum class Mode { linear, nearest, automatic };

struct SampleOptions {
  Mode mode = Mode::automatic;
};

struct ResampleOptions {
  Mode mode = Mode::automatic;
  /// Samples where MONAI does with this option. The affine says where that is.
  bool align_corners = false;
};

/// By default, the sample's own lowest and highest value.
struct IntensityRange {
  std::optional<double> low = {};
  std::optional<double> high = {};
};

struct NormalizeOptions {
  /// Zeros neither count nor change.
  bool nonzero = false;
  bool per_channel = false;
};

/// A view whose axes run towards these sides: one each of L or R, P or A, and I or S. It refuses a scan whose
/// file did not say which way it lies.
Tensor orient(const Tensor& x, std::string_view axes = "RAS");

/// To a spacing in millimetres. Voxel 0 and the directions stay, and a length n becomes round((n - 1)·old/new + 1).
Tensor resample(const Tensor& x, const std::array<double, 3>& spacing, const ResampleOptions& options = {});
/// Onto the grid of `target`, which may be a batch if `x` is. More than half a voxel outside `x` it gives 0.
Tensor resample_like(const Tensor& x, const Tensor& target, const SampleOptions& options = {});
/// To a size, over the same field of view.
Tensor resize(const Tensor& x, const std::array<int64_t, 3>& size, const SampleOptions& options = {});

/// To a size, about the centre and with zeros.
Tensor pad_or_crop(const Tensor& x, const std::array<int64_t, 3>& size);
/// To the box of the voxels above 0 in any channel, and a margin that is zero-padded past the edge.
Tensor crop_foreground(const Tensor& x, const std::array<int64_t, 3>& margin = {});

/// Maps the range to 0..1 and clips, in float32.
Tensor scale_intensity(const Tensor& x, const IntensityRange& range = {});
/// To mean 0 and population deviation 1, in float32. A deviation of 0 counts as 1.
Tensor normalize(const Tensor& x, const NormalizeOptions& options = {});

/// Of each label in each channel, keeps the largest component with 26 neighbours. The rest becomes 0.
Tensor largest_component(const Tensor& x);

/// Onto the grid in the entries "source_shape" and "source_affine". It is exact and keeps the type where the grids
/// differ by flips, permutations and whole voxels. What was cut off comes back as 0, but resampling cuts nothing off.
Tensor restore(const Tensor& y, const SampleOptions& options = {});

/// Cuts a batch `(B, C, S1..Sn)` into shifted windows, for n from 1 to 3. With C = H·D and Si = Gi·Pi,
///
///     y[(k·B + b)·H + h, flat(g), d, flat(p)] = x[b, h·D + d, (g·P + p - shift_k) mod S]
class Matricize {
 public:
  /// One number for all spatial axes, or one for each.
  using PerAxis = std::vector<int64_t>;

  /// The shifts default to 0 and half the patch.
  Matricize(int64_t head_dim, PerAxis patch_size, std::optional<std::vector<PerAxis>> shifts = {});

  int64_t head_dim() const { return head_dim_; }
  const PerAxis& patch_size() const { return patch_size_; }
  const std::vector<PerAxis>& shifts() const { return shifts_; }

  /// Each row carries the metadata of its sample. On a ragged batch axis 1 is ragged.
  Tensor operator()(const Tensor& x) const;
  /// Undoes each shift and averages, which makes integers float64. It has the metadata and geometry of `like`.
  Tensor inverse(const Tensor& y, const Tensor& like) const;

 private:
  int64_t head_dim_;
  PerAxis patch_size_;
  std::vector<PerAxis> shifts_;
};

}  // namespace serrate::image
