#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/function_ref.h"
#include "base/strided.h"
#include "kernels/blocks.h"

namespace serrate::kernels {

constexpr size_t most_operands = 4;

/// One run of an elementwise loop: operand k starts at `data[k]` and moves by `steps[k]` elements.
using RunBody = FunctionRef<void(std::byte* const* data, const int64_t* steps, int64_t count)>;

/// Visits every position of the first operand's shape once, in no fixed order and in runs that are as long as the
/// strides and the cache allow, on several threads if there is enough to do. The other operands must broadcast to
/// that shape, aligned right.
void for_each_run(std::span<const Strided* const> operands, RunBody body);

/// The same for blocks of equal lengths.
void for_each_run(std::span<const Blocks* const> operands, RunBody body);

}  // namespace serrate::kernels
