#pragma once

// Index arrays and masks as tables.

#include <span>
#include <vector>

#include "serrate/tensor.h"
#include "tensor/layout/structure.h"

namespace serrate::tensor {

/// How many axes an index array or a mask takes away.
inline int axes_covered(const Tensor& array) { return array.dtype() == DType::boolean ? array.ndim() : 1; }

struct IndexArrays {
  /// What the arrays broadcast to. A mask counts as one axis, with a position for each true element.
  Structure axes;
  /// For each axis covered, in order, its index as a formula over `axes`.
  std::vector<Formula> positions;
};

/// Reads the tensors among the indices. The axes get identities outside `taken`, to which they are added.
IndexArrays read_index_arrays(std::span<const Index> indices, AxisSet& taken);

/// Throws an `ErrorKind::index` unless a mask has the lengths of the axes that it covers, from number `first` on.
void check_mask_lengths(const Structure& covered, const Structure& mask, int first);

}  // namespace serrate::tensor
