#pragma once

// What the two forms of `serrate bench` share.

#include <string>
#include <vector>

#include "console.h"
#include "job/job.h"

namespace serrate::cli {

/// Reads and prepares the samples, and calls `measure` on each group that `serrate run` would form.
///
/// `try_alone` first runs each sample and gives its results. That keeps a bad sample out of the timings, and warms the
/// model up. Returns how many samples failed, and throws if all did.
int64_t for_each_group(job::Job& job, const std::vector<std::string>& inputs, Console& console,
                       FunctionRef<NamedTensors(const job::Sample&)> try_alone,
                       FunctionRef<void(const job::Batch&)> measure);

double seconds_to_map(const Model& model, const job::Batch& batch);

/// As in "4 threads" or "cuda".
std::string place_text(const job::Options& options);

}  // namespace serrate::cli
