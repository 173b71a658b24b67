#pragma once

// Convolution with constant weights, which multiplies in bfloat16 and adds in float32. The channels lie last. Nothing
// is compiled or kept for a size.

#include <memory>
#include <mutex>
#include <vector>

#include "base/memory.h"
#include "kernels/bfloat16/matrix.h"
#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// Copies the receptive fields of a few places into rows, and multiplies those by a matrix. Both factors are rounded
/// once, and nothing else is.
class UnfoldedConvolution {
 public:
  /// The weights lie as in ONNX. Each group has an even number of input channels.
  UnfoldedConvolution(const Convolution& shape, const float* weights, BFloat16Products products);

  void convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const;

 private:
  /// The taps that one phase of the result takes, which are all unless the convolution is transposed and has strides.
  struct TapSet {
    std::vector<int64_t> taps;
    /// For each group, of (tap and input channel, output channel).
    std::vector<std::unique_ptr<MatrixMethod>> matrices;
  };

  std::vector<TapSet> sets_;
  /// For each tap: its set, and its place there.
  std::vector<int64_t> set_of_;
  std::vector<int64_t> place_in_set_;
};

/// Winograd's F(2×2, 3×3). Its sums and differences of inputs and of weights are taken in float32 and then rounded, so
/// its error is up to 1.7 times that of rounding each factor.
class BFloat16Winograd {
 public:
  /// Whether it takes weights and settings of this shape. Its lengths do not count.
  static bool suits(const Convolution& shape);
  /// Whether it is also quicker for these lengths. The batch does not count, so that no sample's bits depend on it.
  static bool repays(const Convolution& shape);
  /// Whether it is expected to for most lengths.
  static bool usually_repays(const Convolution& shape);

  BFloat16Winograd(const Convolution& shape, const float* weights);

  /// It would turn infinities into NaN, and spread both. So it returns false where it meets either.
  bool convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const;

 private:
  /// As `WinogradWeights`, in pairs.
  Bytes weights_;
};

/// The weights of one convolution, prepared for the methods that suit its shape.
class BFloat16Filters {
 public:
  /// Whether they are quicker than float32 for a shape that `Filters` suit. Its lengths do not count.
  static bool suit(const Convolution& shape);

  /// The weights are float32, and lie as in ONNX.
  BFloat16Filters(const Convolution& shape, Bytes weights, BFloat16Products products = bfloat16_products());

  /// A sample's result does not depend on the rest of the batch.
  void convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const;

 private:
  // Each prepares its weights when it is first needed.
  const UnfoldedConvolution& unfolded() const;
  const BFloat16Winograd& winograd() const;

  Convolution shape_;
  /// Null unless the second method may still need them.
  Bytes weights_;
  BFloat16Products products_;
  bool has_winograd_;
  mutable std::once_flag unfolded_once_;
  mutable std::once_flag winograd_once_;
  mutable std::unique_ptr<const UnfoldedConvolution> unfolded_;
  mutable std::unique_ptr<const BFloat16Winograd> winograd_;
};

}  // namespace serrate::kernels
