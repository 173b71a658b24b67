#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "kernels/elementwise/elementwise.h"
#include "kernels/strided.h"

namespace serrate::kernels {

/// What follows the product `x × weights`, in this order. A residual has the result's shape.
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  /// One that has a `float_run`.
  std::optional<Unary> activation;
};

/// One way to multiply by some weights, which it holds in its own order.
class LinearMethod {
 public:
  LinearMethod() = default;
  LinearMethod(const LinearMethod&) = delete;
  LinearMethod& operator=(const LinearMethod&) = delete;
  virtual ~LinearMethod() = default;

  virtual void multiply(float* out, const float* x, int64_t rows, const Epilogue& epilogue) const = 0;
};

/// Float32 weights, stored in the order in which the product reads them. Any number of rows runs at full speed, and
/// in float32 each row's result is the same whatever rows come with it.
class PackedMatrix {
 public:
  /// `weights` has shape (depth, columns), and neither is 0. Both factors are rounded to `precision`: float32, or
  /// bfloat16 unless `bfloat16_products()` are missing.
  explicit PackedMatrix(const Strided& weights, DType precision = DType::float32);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// `x` is (rows, depth) and `out` is (rows, columns), both row-major.
  void multiply(float* out, const float* x, int64_t rows, const Epilogue& epilogue) const {
    if (rows > 0) method_->multiply(out, x, rows, epilogue);
  }

 private:
  int64_t depth_;
  int64_t columns_;
  std::unique_ptr<const LinearMethod> method_;
};

}  // namespace serrate::kernels
