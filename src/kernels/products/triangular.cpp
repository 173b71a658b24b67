#include "kernels/products/triangular.h"

#include <vector>

#include "kernels/copy.h"
#include "kernels/products/matmul.h"
#include "serrate/dtype.h"

namespace serrate::kernels {

void solve_triangular(const Strided& out, const Strided& a, const Strided& b, bool is_upper, bool has_unit_diagonal) {
  if (element_count(out.shape) == 0) return;
  const int64_t side = a.shape.back();
  const int64_t columns = b.shape.back();
  const auto matrix_of = [&](const Strided& block, int64_t index) {
    const std::byte* start = block.data + matrix_offset(block, out.shape, index) * itemsize(block.dtype);
    return contiguous(start, block.dtype, Dims{side * block.shape.back()});
  };
  std::vector<double> factors(side * side);
  std::vector<double> rows(side * columns);
  const Strided solution = contiguous(rows.data(), DType::float64, Dims{side * columns});
  for (int64_t index = 0; index < element_count(out.shape) / (side * columns); ++index) {
    copy(contiguous(factors.data(), DType::float64, Dims{side * side}), matrix_of(a, index));
    copy(solution, matrix_of(b, index));
    for (int64_t step = 0; step < side; ++step) {
      const int64_t row = is_upper ? side - 1 - step : step;
      double* own = rows.data() + row * columns;
      for (int64_t known = is_upper ? row + 1 : 0; known < (is_upper ? side : row); ++known) {
        const double factor = factors[row * side + known];
        for (int64_t k = 0; k < columns; ++k) own[k] -= factor * rows[known * columns + k];
      }
      for (int64_t k = 0; k < columns && !has_unit_diagonal; ++k) own[k] /= factors[row * side + row];
    }
    copy(matrix_of(out, index), solution);
  }
}

}  // namespace serrate::kernels
