// Eigen is slow to compile, so it stays in this file, with one type of matrix.

#include "kernels/products/linear_algebra.h"

// Our own loop shares out the matrices, and Eigen's threads would make the bits depend on their number.
#define EIGEN_DONT_PARALLELIZE
#include <Eigen/LU>
#include <Eigen/QR>
#include <Eigen/SVD>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/convert.h"

namespace serrate::kernels {
namespace {

using Matrix = Eigen::MatrixXd;

int64_t rows_of(const Strided& block) { return block.shape[block.shape.size() - 2]; }

void store(const Strided& out, int64_t first, const double* values, int64_t step, int64_t count) {
  if (count == 0) return;
  converter(out.dtype, DType::float64)(out.data + first * itemsize(out.dtype), 1,
                                       reinterpret_cast<const std::byte*>(values), step, count);
}

/// Writes as much of the matrix as one of `out` holds.
void store(const Strided& out, int64_t index, const Matrix& matrix) {
  const int64_t columns = out.shape.back();
  for (int64_t row = 0; columns > 0 && row < rows_of(out); ++row) {
    store(out, (index * rows_of(out) + row) * columns, matrix.data() + row, matrix.rows(), columns);
  }
}

void for_each_matrix(const Strided& x, FunctionRef<void(int64_t, const Matrix&)> body) {
  const int64_t rows = rows_of(x);
  const int64_t columns = x.shape.back();
  const Converter convert = converter(DType::float64, x.dtype);
  constexpr int64_t grain = 1 << 9;
  const int64_t count = element_count(std::span(x.shape).first(x.shape.size() - 2));
  parallel_for(count, grain / (rows * columns + 1), [&](int64_t begin, int64_t end) {
    Matrix matrix(rows, columns);
    for (int64_t index = begin; index < end; ++index) {
      for (int64_t row = 0; columns > 0 && row < rows; ++row) {
        convert(reinterpret_cast<std::byte*>(matrix.data() + row), rows,
                x.data + (index * rows + row) * columns * itemsize(x.dtype), 1, columns);
      }
      body(index, matrix);
    }
  });
}

Matrix identity_like(const Strided& block) { return Matrix::Identity(rows_of(block), block.shape.back()); }

}  // namespace

void determinant(const Strided& out, const Strided& x) {
  for_each_matrix(x, [&](int64_t index, const Matrix& matrix) {
    const double value = matrix.size() == 0 ? 1 : Eigen::PartialPivLU<Matrix>(matrix).determinant();
    store(out, index, &value, 1, 1);
  });
}

void inverse(const Strided& out, const Strided& x) {
  if (element_count(x.shape) == 0) return;
  for_each_matrix(x, [&](int64_t index, const Matrix& matrix) {
    const Eigen::PartialPivLU<Matrix> factors(matrix);
    for (int64_t k = 0; k < matrix.rows(); ++k) {
      if (factors.matrixLU()(k, k) == 0) fail(ErrorKind::value, "matrix {} is singular, and has no inverse", index);
    }
    store(out, index, factors.solve(identity_like(out)));
  });
}

void qr(const Strided& q, const Strided& r, const Strided& x) {
  for_each_matrix(x, [&](int64_t index, const Matrix& matrix) {
    Matrix basis = identity_like(q);
    if (matrix.size() > 0) {
      const Eigen::HouseholderQR<Matrix> factors(matrix);
      basis.applyOnTheLeft(factors.householderQ());
      store(r, index, factors.matrixQR().triangularView<Eigen::Upper>());
    }
    store(q, index, basis);
  });
}

void svd(const Strided& u, const Strided& s, const Strided& vt, const Strided& x) {
  const int64_t count = s.shape.back();
  const unsigned parts = (u.shape.back() > count ? Eigen::ComputeFullU : Eigen::ComputeThinU) |
                         (rows_of(vt) > count ? Eigen::ComputeFullV : Eigen::ComputeThinV);
  for_each_matrix(x, [&](int64_t index, const Matrix& matrix) {
    if (matrix.size() == 0) {
      store(u, index, identity_like(u));
      return store(vt, index, identity_like(vt));
    }
    if (!matrix.allFinite()) fail(ErrorKind::value, "expected finite numbers, and matrix {} has others", index);
    const Eigen::JacobiSVD<Matrix, Eigen::HouseholderQRPreconditioner> factors(matrix, parts);
    store(u, index, factors.matrixU());
    store(s, index * count, factors.singularValues().data(), 1, count);
    store(vt, index, factors.matrixV().transpose());
  });
}

}  // namespace serrate::kernels
