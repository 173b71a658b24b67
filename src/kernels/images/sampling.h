#pragma once

// Reading images between their pixels. All blocks are row-major and laid out as in ONNX, with one to three spatial
// axes.

#include "base/strided.h"
#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

struct GridSampling {
  enum class Mode { linear, nearest, cubic };
  enum class Outside { zeros, border, reflection };

  Mode mode = Mode::linear;
  Outside outside = Outside::zeros;
  bool aligns_corners = false;
};

/// A coordinate that is NaN gives NaN.
void sample_grid(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid);

/// The coordinates for `sample_grid` of each place of `out`, under its sample's matrix.
void affine_grid(const Strided& out, const Strided& matrices, bool aligns_corners);

/// What each tap of a deformable convolution reads, as (batch, channels × taps, places). `mask` may lack data.
void deformed_taps(const Convolution& shape, int64_t offset_groups, const Strided& out, const Strided& x,
                   const Strided& offsets, const Strided& mask);

struct RegionSampling {
  double scale = 1;
  /// Along each axis of a bin, or 0 for about one to a pixel.
  int64_t samples = 0;
  bool takes_largest = false;
  bool is_half_pixel = true;
};

/// RoiAlign. Throws for a corner that is not finite, or an image that is out of range.
void align_regions(const RegionSampling& how, const Strided& out, const Strided& x, const Strided& corners,
                   const Strided& images);
/// MaxRoiPool, where each row of `regions` has the image and then the corners. It throws likewise.
void pool_regions(double scale, const Strided& out, const Strided& x, const Strided& regions);

/// Zeros, and each element of `x` at its place in row-major order. Of duplicates the last wins. Throws for a place that
/// is out of range.
void unpool(const Strided& out, const Strided& x, const Strided& places);

}  // namespace serrate::kernels
