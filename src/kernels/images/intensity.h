#pragma once

// The values of scans, which may have any type and any strides. The arithmetic is in float64.

#include <cstdint>

#include "base/strided.h"

namespace serrate::kernels {

/// `(value - origin) × factor + offset`.
struct IntensityMap {
  double origin = 0;
  double factor = 1;
  double offset = 0;
  /// To 0..1. NaN stays.
  bool clips = false;
  bool keeps_zeros = false;
};

/// `out` is float32.
void map_intensity(const Strided& out, const Strided& in, const IntensityMap& map);

struct IntensityMoments {
  int64_t count = 0;
  double mean = 0;
  /// The sum of the squared distances from the mean.
  double spread = 0;
};

/// Of a block with four axes. The bits do not depend on the number of threads.
IntensityMoments intensity_moments(const Strided& in, bool without_zeros);

}  // namespace serrate::kernels
