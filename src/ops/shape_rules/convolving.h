#pragma once

#include "kernels/convolution/convolution.h"
#include "ops/axis_link.h"
#include "ops/inference.h"
#include "ops/shape_rules/sliding.h"

namespace serrate::ops {

/// The shape rule that all forms of convolution share. Shapes have their channels on axis 1.
class Convolving {
 public:
  Convolving(bool is_transposed, const Attributes& attributes);

  Lengths result_shape(const Inference& in, std::span<const Expr> x, std::span<const Expr> weights) const;
  /// The geometry rule, for a node whose first two inputs are the data and the weights.
  std::optional<AxisLink> link(const AxisQuery& query) const;
  /// What the weights and the attributes alone decide.
  kernels::Convolution describe(std::span<const int64_t> weights) const;
  /// For shapes that have passed the rule.
  kernels::Convolution describe(std::span<const int64_t> x, std::span<const int64_t> weights) const;

 private:
  std::vector<SlidingAxis> axes(std::span<const Expr> x, std::span<const Expr> kernel) const;

  Sliding sliding_;
  Dims kernel_;
  int64_t groups_;
  bool is_transposed_;
};

}  // namespace serrate::ops
