#pragma once

// The weights of `linear` nodes on the GPU.

#include <optional>

#include "backends/cuda/lowering.h"
#include "base/epilogue.h"

namespace serrate::backends::cuda {

/// It lies transposed, with a row for each column of the result, which is the layout that cuBLAS is fastest with.
struct DeviceMatrix {
  Bytes memory;
  /// The precision, unless a weight is too large for it.
  DType dtype;
  int64_t depth;
  int64_t columns;

  /// Null unless the value is a constant that `upload_matrices` has made.
  static const DeviceMatrix* of(const graph::Value& weights);
  /// A constant that stands for it in a graph.
  ops::Constant constant() const;
  /// The two as one matrix, if the other's columns follow this one's in memory.
  std::optional<DeviceMatrix> joined(const DeviceMatrix& next) const;
};

/// The type of a product's result, for factors of that type.
DType linear_result_type(const Lowering& node, const Epilogue& epilogue, DType factors);

/// Moves the weights of each `linear` node to the GPU, and lets the originals go. Those that multiply one value lie
/// side by side, so that a plan can make one product of them.
void upload_matrices(graph::Graph& graph, const Target& target);

}  // namespace serrate::backends::cuda
