#pragma once

#include <cstdint>

#include "base/memory.h"
#include "base/strided.h"
#include "kernels/epilogue.h"
#include "kernels/intervals.h"

namespace serrate::kernels {

struct PanelKernel;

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
  void multiply(const LayerData& data, int64_t rows, const Epilogue& epilogue) const;

 private:
  float* panel(int64_t first_depth, int64_t index) const;
  void multiply_block(const LayerData& data, Interval rows, Interval panels, const Epilogue& epilogue) const;

  const PanelKernel* kernel_;
  int64_t depth_;
  int64_t columns_;
  int64_t panels_;
  /// The depth is cut into slabs of this much, and each slab into panels.
  int64_t slab_;
  Bytes data_;
};

}  // namespace serrate::kernels
