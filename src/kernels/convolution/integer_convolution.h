#pragma once

#include <vector>

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

struct WordKernel;

/// Turns the sums of a convolution into bytes: `round((sum + bias) * factor) + zero`, as `quantize` would.
struct Requantization {
  /// Int32 and float32, with one element or one for each filter. A bias without data is 0.
  Strided bias;
  Strided factors;
  /// One element of the result's type. Without data, the result is the int32 sums.
  Strided zero;
};

/// The int8 or uint8 weights of a convolution, prepared for exact products with its input.
class IntegerFilters {
 public:
  /// `weights` is row-major and laid out as in ONNX. `zeros` has its type, and one element or one for each filter.
  /// With `pairs` it takes the kernel that every processor has.
  IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros, bool pairs = false);

  /// `x` is row-major int8 or uint8, and is padded with its one `zero`.
  void convolve(const Convolution& shape, const Strided& out, const Strided& x, const Strided& zero,
                const Requantization& requantization = {}) const;

 private:
  class Run;

  template <class Element>
  void prepare(const Convolution& shape, const Strided& weights);

  const WordKernel* kernel_;
  int64_t filters_;
  /// Of each filter.
  int64_t words_;
  /// The filters, then one of ones, then room for a tile to read.
  std::vector<int32_t> weights_;
  /// The zero points of the weights as signed bytes, and each filter's sum less them.
  std::vector<int32_t> zeros_;
  std::vector<uint32_t> sums_;
  bool has_zeros_;
};

}  // namespace serrate::kernels
