#pragma once

// From separate blocks to a batch for `map`, and back.

#include <span>

#include "ops/type.h"
#include "tensor/samples.h"

namespace serrate::runtime {

/// A copy of at least one block, all of one type and rank, as the samples of a batch.
Tensor stack_blocks(std::span<const Strided> blocks);

/// A copy of one sample, which does not keep the memory of the others alive.
ops::Constant copy_sample(const tensor::SampleReader& batch, DType dtype, int64_t sample);

}  // namespace serrate::runtime
