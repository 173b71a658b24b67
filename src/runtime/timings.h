#pragma once

#include "runtime/plans/frame.h"
#include "runtime/program.h"

namespace serrate::runtime {

/// Adds the seconds that a timed frame's nodes have taken. Several threads may do so at once.
void record_time(Timings& timings, const Frame& frame);

}  // namespace serrate::runtime
