#pragma once

// The usual case of `sample_grid`, in vectors.

#include "kernels/images/sampling.h"

namespace serrate::kernels {

/// Whether it is linear interpolation without reflection, in float32 images or volumes that 32 bits can index.
bool samples_in_vectors(const GridSampling& how, const Strided& x);

/// For some of the points, which count through all samples.
void sample_in_vectors(const GridSampling& how, const Strided& out, const Strided& x, const Strided& grid,
                       Interval points);

}  // namespace serrate::kernels
