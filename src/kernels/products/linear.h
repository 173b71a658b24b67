#pragma once

#include <cstdint>
#include <memory>

#include "base/strided.h"
#include "kernels/epilogue.h"

namespace serrate::kernels {

/// One way to multiply by some weights, which it holds in its own order.
class LinearMethod {
 public:
  LinearMethod() = default;
  LinearMethod(const LinearMethod&) = delete;
  LinearMethod& operator=(const LinearMethod&) = delete;
  virtual ~LinearMethod() = default;

  virtual void multiply(const LayerData& data, int64_t rows, const Epilogue& epilogue) const = 0;
};

/// Float32 weights, stored in the order in which the product reads them. Any number of rows runs at full speed, and
/// each row's result is the same whatever rows come with it.
class PreparedMatrix {
 public:
  /// `weights` has shape (depth, columns), and neither is 0.
  explicit PreparedMatrix(const Strided& weights);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// `x` is (rows, depth) and `out` is (rows, columns), both row-major. The columns are the channels of the epilogue,
  /// which has no scale.
  void multiply(const LayerData& data, int64_t rows, const Epilogue& epilogue) const {
    if (rows > 0) method_->multiply(data, rows, epilogue);
  }

 private:
  int64_t depth_;
  int64_t columns_;
  std::unique_ptr<const LinearMethod> method_;
};

}  // namespace serrate::kernels
