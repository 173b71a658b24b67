#pragma once

#include <span>

#include "io/arrow/arrow_view.h"
#include "tensor/layout/row_budget.h"

namespace serrate::io {

/// A tensor with a sample for each row of a column: of numbers, of lists to any depth, or of either tensor type. Each
/// axis has all the parents that the type allows. A single chunk's memory is shared, and kept alive through `owner`.
Tensor read_values(std::span<const ArrowRows> chunks, const std::shared_ptr<const void>& owner,
                   tensor::RowBudget& budget);

}  // namespace serrate::io
