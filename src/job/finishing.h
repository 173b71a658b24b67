#pragma once

// From what a model gives to what is saved.

#include "job/options.h"

namespace serrate::job {

/// The output as (C, I, J, K) with geometry, and with the source of `scan`, which is what the model saw. An output
/// without geometry takes the grid whose sizes it has, with a warning; if there is none, this throws.
Tensor place_on_grid(const Tensor& y, const Tensor& scan);

/// Axis 0 holds the channels. Restoring needs geometry and a source grid, and is left out without them.
Tensor finish(Tensor y, const Finishing& finishing);

}  // namespace serrate::job
