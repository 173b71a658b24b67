#pragma once

// A file that holds a whole batch, with the samples on axis 0 of each input.

#include "job/job.h"

namespace serrate::job {

/// Throws unless all inputs have the same number.
int64_t count_samples(const NamedTensors& inputs);
Sample sample_of_batch(const Sample& batch, int64_t index);

/// The job's outputs, each with what a file of that sample alone would give. An error names the sample.
NamedTensors compute_saved_batch(const Job& job, const Sample& batch);

}  // namespace serrate::job
