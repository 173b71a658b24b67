#pragma once

// The commonest elementwise functions on the commonest types beside float32, compiled for each instruction set.

#include "kernels/elementwise/elementwise.h"
#include "kernels/elementwise/plain_runs.h"

namespace serrate::kernels {

/// Each is null where only the plain run exists, and else takes its place. The result may be one of the inputs.
Run vector_run(Unary function, DType dtype);
Run vector_run(Binary function, DType dtype);

}  // namespace serrate::kernels
