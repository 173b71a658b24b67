#pragma once

// How the host works through the samples of a chunk.

#include <cstddef>
#include <cstdint>

#include "base/function_ref.h"
#include "ops/operator.h"

namespace serrate::ops {

/// Whether so many samples, with so many bytes of results in all, are best shared out to threads. Otherwise they come
/// one after the other, and each can use all the threads.
bool shares_out_samples(size_t count, int64_t bytes);

/// Calls `body` for each sample of a call that has offsets, or once for a call that has none. The calls that it gets
/// have no symbols.
void for_each_sample(const Call& call, FunctionRef<void(const Call&)> body);

/// How many samples a call has.
size_t sample_count(const Call& call);
/// One sample's block of an operand, which counts the inputs and then the outputs.
Strided block_of_sample(const Call& call, size_t operand, size_t sample);

}  // namespace serrate::ops
