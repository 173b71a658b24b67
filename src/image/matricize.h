#pragma once

// What `Matricize` does to lengths and metadata. Nothing here needs storage.

#include "serrate/image.h"
#include "tensor/layout/layout.h"

namespace serrate::image {

/// The contiguous layout of `op(x)`. Throws unless the heads and the patches fit.
tensor::Layout matricized(const Matricize& op, const tensor::Layout& x);

/// The contiguous layout of `op.inverse(y, like)`. Throws unless `y` has the lengths of `op(like)`.
tensor::Layout unmatricized(const Matricize& op, const tensor::Layout& y, const tensor::Layout& like);

}  // namespace serrate::image
