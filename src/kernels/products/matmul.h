#pragma once

#include <vector>

#include "base/strided.h"

namespace serrate::kernels {

/// `out = a × b` over the last two axes, with the axes before them broadcast. All are row-major, of one type and of
/// rank 2 or more. Half floats accumulate in float32, and integers wrap.
void matmul(const Strided& out, const Strided& a, const Strided& b);

/// Where matrix `index` of a result finds its operand, in elements.
int64_t matrix_offset(const Strided& operand, const Dims& result_shape, int64_t index);

/// Row-major matrices of many sizes: each list has an entry for each product. Offsets count elements.
struct Products {
  std::vector<int64_t> out_offsets;
  std::vector<int64_t> a_offsets;
  std::vector<int64_t> b_offsets;
  std::vector<int64_t> rows;
  std::vector<int64_t> depths;
  std::vector<int64_t> columns;
};

/// For integers, float32 and float64.
void matmul(DType dtype, std::byte* out, const std::byte* a, const std::byte* b, const Products& products);

}  // namespace serrate::kernels
