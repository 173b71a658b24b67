#pragma once

// Exact products of int8 or uint8 matrices, each less its zero points, in wrapping int32.

#include <vector>

#include "base/memory.h"
#include "kernels/products/integer_tile.h"
#include "kernels/products/linear.h"

namespace serrate::kernels {

/// Turns a product into float32, before its epilogue.
struct ProductScales {
  float all = 1;
  /// One for each column. Without these the product stays int32.
  const float* columns = nullptr;
  /// Optionally one for each row. With 1 as `all`, a row gets the same bits as it would alone with its own as `all`.
  const float* rows = nullptr;
};

/// The left side of a product as its kernel reads it: rows of whole words, whose elements are unsigned.
struct IntegerRows {
  int64_t count = 0;
  const uint8_t* words = nullptr;
  /// These have an entry for each row. `sums`, of its elements less its zero point, are needed only if a column has a
  /// zero point. `scales` are optional, and multiply with the `ProductScales`.
  const int32_t* zeros = nullptr;
  const int32_t* sums = nullptr;
  const float* scales = nullptr;
};

/// The right side of a product, stored in the order in which the product reads it.
class PreparedIntegers {
 public:
  /// `weights` is row-major (depth, columns). `zeros` has its type, and broadcasts to (1, columns).
  PreparedIntegers(const Strided& weights, const Strided& zeros, const IntegerKernel& kernel = integer_kernel());

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// `x` is row-major (rows, depth), and `zeros` has its type and broadcasts to (rows, 1). `out` is row-major int32,
  /// or float32 if there are scales. An epilogue or a residual needs scales.
  void multiply(std::byte* out, const Strided& x, const Strided& zeros, const ProductScales& scales = {},
                const Epilogue& epilogue = {}, const float* residual = nullptr) const;
  void multiply(std::byte* out, const IntegerRows& x, const ProductScales& scales, const Epilogue& epilogue,
                const float* residual) const;
  /// One step of a recurrent layer: quantises the rows of `x` together, by their range, and multiplies them with a
  /// scale for each column. `out` and `x` are float32.
  void multiply_step(void* out, const void* x, int64_t rows, const float* scales, int64_t step) const;

 private:
  const int32_t* panel(int64_t index) const;
  template <class Element>
  void prepare(const Strided& weights, int32_t offset);

  const IntegerKernel* kernel_;
  int64_t depth_;
  int64_t columns_;
  int64_t words_;
  /// With those that only fill a panel.
  int64_t stored_words_;
  int64_t panels_;
  Bytes data_;
  std::vector<int32_t> sums_;
  std::vector<int32_t> zeros_;
  bool has_zeros_;
};

/// As `matmul`. The zero points broadcast to their matrices, and have length 1 along the depth.
void integer_matmul(const Strided& out, const Strided& a, const Strided& b, const Strided& a_zeros,
                    const Strided& b_zeros);

}  // namespace serrate::kernels
