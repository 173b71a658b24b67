#pragma once

#include "base/strided.h"

namespace serrate::kernels {

// All blocks are row-major. Indices are integers of any type, count from the end when negative, and throw an
// `ErrorKind::index` when out of range.

/// Takes whole slices along `axis`.
void gather(const Strided& out, const Strided& data, const Strided& indices, int axis);

/// `out[i, j] = data[indices[i, j], j]`, with the index on `axis`. On other axes `indices` is no longer than `data`.
void gather_elements(const Strided& out, const Strided& data, const Strided& indices, int axis);

/// The last axis of `indices` holds positions on the axes of `data` that follow the `batch_axes` that the two share.
void gather_nd(const Strided& out, const Strided& data, const Strided& indices, int batch_axes);

}  // namespace serrate::kernels
