#pragma once

// Products with constant matrices that round both factors to bfloat16, and add in float32.

#include <memory>
#include <span>

#include "kernels/bfloat16/arrays.h"
#include "kernels/bfloat16/tile.h"
#include "kernels/products/panel.h"

namespace serrate::kernels {

/// Some rows that are ready to be multiplied, and where the results of each go.
struct RoundedRows {
  /// Row-major, with the matrix's `even_depth`.
  const BFloat16* data;
  std::span<const int64_t> places;
  /// The channel of the result that is the matrix's column 0.
  int64_t first_channel = 0;
  /// What the rows that follow will be made of. If empty, they follow these in memory.
  std::span<const Upcoming> upcoming = {};
};

/// One way to multiply by some weights, which it holds in panels of columns. No number of rows is new to it.
class MatrixMethod {
 public:
  MatrixMethod(const MatrixMethod&) = delete;
  MatrixMethod& operator=(const MatrixMethod&) = delete;
  virtual ~MatrixMethod() = default;

  int64_t depth() const { return depth_; }
  /// The instructions take pairs. Half of one must not come from the next row, which may hold NaN.
  int64_t even_depth() const { return round_up(depth_, 2); }
  int64_t columns() const { return columns_; }

  /// How to share out so many rows.
  virtual Tiling tiling(int64_t rows) const = 0;
  /// On the calling thread alone.
  virtual void multiply(const RoundedRows& x, Interval panels, const LayerResults& results) const = 0;

 protected:
  explicit MatrixMethod(const Strided& weights) : depth_(weights.shape[0]), columns_(weights.shape[1]) {}

  /// As many as so many rows are worth.
  int64_t threads_for(int64_t rows) const;

 private:
  int64_t depth_;
  int64_t columns_;
};

/// `weights` is float32 of shape (depth, columns), and neither is 0. oneDNN multiplies for `matrices`, which needs at
/// least AVX-512, and otherwise our own tile.
std::unique_ptr<MatrixMethod> matrix_method(const Strided& weights, BFloat16Products products);
std::unique_ptr<MatrixMethod> library_matrix(const Strided& weights);

/// Some columns of such weights, row-major.
std::vector<float> columns_of(const Strided& weights, Interval columns);

/// `x` is (rows, depth) and `out` is (rows, columns), both row-major. A row's result does not depend on the others.
void multiply_rows(const MatrixMethod& matrix, const MixedData& data, int64_t rows, const Epilogue& epilogue);

/// The weights of a linear layer.
class BFloat16Matrix {
 public:
  explicit BFloat16Matrix(const Strided& weights, BFloat16Products products = bfloat16_products())
      : method_(matrix_method(weights, products)) {}

  void multiply(const MixedData& data, int64_t rows, const Epilogue& epilogue) const {
    multiply_rows(*method_, data, rows, epilogue);
  }

 private:
  std::unique_ptr<const MatrixMethod> method_;
};

}  // namespace serrate::kernels
