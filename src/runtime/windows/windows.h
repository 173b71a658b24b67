#pragma once

#include "runtime/batches/batch.h"
#include "runtime/program.h"

namespace serrate::runtime {

/// `map` for a batch of one sample or more, each of which the model sees tile by tile.
NamedTensors map_windows(const Program& program, const VariantPointer& variant, const Batch& batch,
                         const MapOptions& options, Timings* timings);

}  // namespace serrate::runtime
