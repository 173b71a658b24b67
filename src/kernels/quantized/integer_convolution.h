#pragma once

// Exact convolution of int8 or uint8, in wrapping int32. A product with a matrix is a pointwise one.

#include <vector>

#include "base/memory.h"
#include "kernels/convolution/convolution.h"
#include "kernels/quantized/integer_epilogue.h"

namespace serrate::kernels {

struct ByteKernel;

/// The row-major arrays of one call.
struct IntegerLayerData {
  Strided out;
  Strided x;
  /// Of the type of `x`: one for all channels, or one for each group. It is what `x` is padded with.
  Strided zero;
  /// Without data, or shaped as `out`.
  Strided residual = {};
  /// Multiplies the epilogue's factors.
  float scale = 1;
  /// Otherwise they lie on axis 1, and the arrays are transposed there and back.
  bool has_channels_last = true;
};

/// The weights of a convolution, still as bytes, in the order in which its kernel reads them.
class IntegerFilters {
 public:
  /// `weights` is (filters, channels, taps) with any strides. `zeros` has its type, and one element or one for each
  /// filter. With `pairs` it takes the kernel that every processor has.
  IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros, bool pairs = false);

  void convolve(const Convolution& shape, const IntegerLayerData& data, const IntegerEpilogue& epilogue = {}) const;

 private:
  class Run;
  struct Panel {
    int64_t group;
    Interval filters;
    /// In bytes.
    int64_t start;
  };

  void plan_panels(const Convolution& shape);
  void pack(const Panel& panel, const Strided& weights);
  void pack_depthwise(const Panel& panel, const Strided& weights);
  /// Where a weight lies among the `words_ * group` elements of its filter.
  int64_t element_of(int64_t channel, int64_t tap) const;

  const ByteKernel* kernel_;
  bool is_depthwise_;
  int64_t channels_;
  /// A *segment* is the taps that lie side by side in the input: a line of the kernel, or else one. It has whole words.
  int64_t segment_taps_;
  int64_t segment_words_;
  /// Of each filter.
  int64_t words_;
  std::vector<Panel> panels_;
  int64_t size_ = 0;
  Bytes weights_;
  /// The zero points of the weights as signed bytes, and each filter's sum less them.
  std::vector<int32_t> zeros_;
  std::vector<uint32_t> sums_;
  /// A panel of one filter of ones, which sums the input. It is empty unless the zero points call for those sums.
  std::vector<int8_t> ones_;
};

}  // namespace serrate::kernels
