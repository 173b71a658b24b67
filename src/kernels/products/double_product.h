#pragma once

#include <cstdint>

namespace serrate::kernels {

/// `out = a × b` for row-major float64 matrices, which oneDNN lacks. The bits of a row depend on no other row.
void multiply_doubles(double* out, const double* a, const double* b, int64_t rows, int64_t depth, int64_t columns);

}  // namespace serrate::kernels
