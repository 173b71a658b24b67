#pragma once

#include <cstdint>
#include <optional>

#include "base/memory.h"
#include "kernels/elementwise/elementwise.h"
#include "kernels/strided.h"

namespace serrate::kernels {

struct Span;
struct PanelKernel;

/// What follows the product `x × weights`, in this order. A residual has the result's shape.
struct Epilogue {
  const float* bias = nullptr;
  const float* residual = nullptr;
  /// One that has a `float_run`.
  std::optional<Unary> activation;
};

/// Float32 weights, stored in the order in which the product reads them. Any number of rows runs at full speed, with
/// nothing compiled or padded for it.
class PackedMatrix {
 public:
  /// `weights` has shape (depth, columns), and neither is 0.
  explicit PackedMatrix(const Strided& weights);

  int64_t depth() const { return depth_; }
  int64_t columns() const { return columns_; }

  /// `x` is (rows, depth) and `out` is (rows, columns), both row-major.
  void multiply(float* out, const float* x, int64_t rows, const Epilogue& epilogue) const;

 private:
  float* panel(int64_t first_depth, int64_t index) const;
  void multiply_block(float* out, const float* x, Span rows, Span panels, const Epilogue& epilogue) const;

  const PanelKernel* kernel_;
  int64_t depth_;
  int64_t columns_;
  int64_t panels_;
  /// The depth is cut into slabs of this much, and each slab into panels.
  int64_t slab_;
  Bytes data_;
};

}  // namespace serrate::kernels
