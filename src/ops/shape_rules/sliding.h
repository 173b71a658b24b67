#pragma once

// The arithmetic of a kernel that slides over the spatial axes, as in convolution and pooling.

#include "ops/attributes.h"

namespace serrate::ops {

/// One spatial axis. Place `i` of the result reads the input at `i * stride + k * dilation - before`, for each tap `k`
/// of the kernel. For a transposed convolution the input and the result swap roles.
struct SlidingAxis {
  int64_t stride = 1;
  int64_t dilation = 1;
  /// From the first tap to the last, both included.
  Expr span;
  /// The padding at each end.
  Expr before;
  Expr after;
  /// The length of the result.
  Expr length;
};

/// ONNX's `strides`, `dilations`, `pads`, `auto_pad`, `ceil_mode`, `output_padding` and `output_shape`, all optional.
class Sliding {
 public:
  /// Throws for values that fit no input.
  explicit Sliding(const Attributes& attributes);

  /// One entry for each spatial axis. Throws unless the attributes are for that many, or where the lengths are
  /// numbers and the kernel does not fit.
  std::vector<SlidingAxis> over(std::span<const Expr> lengths, std::span<const Expr> kernel) const;
  /// The same for a transposed convolution.
  std::vector<SlidingAxis> transposed(std::span<const Expr> lengths, std::span<const Expr> kernel) const;

 private:
  enum class Padding { given, same_upper, same_lower, valid };

  /// With the given padding, and no length yet.
  std::vector<SlidingAxis> start(std::span<const Expr> lengths, std::span<const Expr> kernel) const;
  /// How many places the kernel takes along an axis with its given padding.
  Expr count_steps(const SlidingAxis& axis, const Expr& length) const;
  bool keeps_size() const { return padding_ == Padding::same_upper || padding_ == Padding::same_lower; }
  void share_padding(SlidingAxis& axis, const Expr& total) const;

  Dims strides_;
  Dims dilations_;
  Dims pads_;
  Dims output_padding_;
  Dims output_shape_;
  Padding padding_;
  bool rounds_up_;
};

}  // namespace serrate::ops
