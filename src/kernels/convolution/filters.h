#pragma once

// Convolution with constant float32 weights. Nothing is compiled or kept for a size, so a new one costs nothing.

#include <memory>
#include <mutex>

#include "base/memory.h"
#include "kernels/convolution/convolution.h"
#include "kernels/epilogue.h"

namespace serrate::kernels {

/// One way to convolve arrays whose channels lie last, with the weights in its own order.
class Method {
 public:
  Method() = default;
  Method(const Method&) = delete;
  Method& operator=(const Method&) = delete;
  virtual ~Method() = default;

  /// Returns false if the results are not to be trusted.
  virtual bool convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const = 0;
};

/// Takes any shape, and never returns false.
std::unique_ptr<Method> direct_method(const Convolution& shape, const float* weights);
/// Winograd's F(2×2, 3×3) over the last two axes, which multiplies 2.25 times less and rounds no worse. It would turn
/// infinities into NaN, so it returns false where it meets either.
std::unique_ptr<Method> winograd_method(const Convolution& shape, const float* weights);
/// Toom and Cook's method, for one axis without strides or groups and with 3 taps or more. It multiplies about half as
/// much and rounds a few times worse. It too returns false for infinities and NaN.
std::unique_ptr<Method> signal_method(const Convolution& shape, const float* weights);
/// For the usual kernels of depthwise convolutions.
std::unique_ptr<Method> depthwise_method(const Convolution& shape, const float* weights);
bool suits_depthwise_method(const Convolution& shape);

/// Memory that a thread keeps for the methods, which holds only finite values at first. A size must follow the
/// channels, and not the lengths.
float* method_scratch(int64_t count);

/// The weights of one convolution, prepared for the methods that suit its shape.
class Filters {
 public:
  /// Whether the methods are quicker than `convolve` for weights and settings of this shape. Its lengths do not count.
  static bool suit(const Convolution& shape);

  /// The weights lie as in ONNX.
  Filters(const Convolution& shape, Bytes weights);

  /// Without lengths.
  const Convolution& shape() const { return shape_; }
  const float* weights() const { return reinterpret_cast<const float*>(weights_.get()); }

  /// For arrays whose channels lie last.
  void convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const;

 private:
  /// A method that prepares its weights when it is first needed.
  struct LazyMethod {
    std::unique_ptr<Method> (*make)(const Convolution&, const float*);
    mutable std::once_flag once;
    mutable std::unique_ptr<Method> method;
  };
  const Method& ready(const LazyMethod& lazy) const;
  /// The method with fewer multiplications that repays for these lengths, or null.
  const LazyMethod* shortcut(const Convolution& shape) const;

  Convolution shape_;
  Bytes weights_;
  LazyMethod plain_;
  LazyMethod winograd_{winograd_method};
  LazyMethod signal_{signal_method};
};

}  // namespace serrate::kernels
