#pragma once

// The commonest selections by a mask or an index array, straight from the kernels.

#include <optional>
#include <span>

#include "serrate/tensor.h"

namespace serrate::tensor {

/// `x.filter(mask)` if it `keeps_rows`, else `x[mask]`, in one pass and without a table of positions. There is nothing
/// unless the mask is a valid one over all axes, and no metadata has to follow the elements.
std::optional<Tensor> compressed(const Tensor& x, const Tensor& mask, bool keeps_rows);

/// `x[rows]`. There is nothing unless both are dense, contiguous and without metadata, and the rows are signed
/// integers.
std::optional<Tensor> taken(const Tensor& x, const Tensor& rows);

/// `x[i, j, ...]`, checked and copied in one pass. There is nothing unless each axis has a dense array of signed
/// integers, all of one shape, not empty and in range, and there is no geometry.
std::optional<Tensor> picked(const Tensor& x, std::span<const Index> indices);

}  // namespace serrate::tensor
