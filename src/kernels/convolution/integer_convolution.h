#pragma once

#include <vector>

#include "kernels/convolution/convolution.h"
#include "kernels/products/integer_matmul.h"

namespace serrate::kernels {

/// The int8 or uint8 weights of a convolution, packed for exact products with patches of its input.
class IntegerFilters {
 public:
  /// `weights` is row-major and laid out as in ONNX. `zeros` has its type, and one element or one for each filter.
  IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros);

  /// `x` is row-major int8 or uint8, and is padded with its one `zero`. `out` is int32.
  void convolve(const Convolution& shape, const Strided& out, const Strided& x, const Strided& zero) const;

 private:
  std::vector<PackedIntegers> groups_;
};

}  // namespace serrate::kernels
