#include "ops/shape_rules/convolving.h"

#include "base/fail.h"

namespace serrate::ops {

Convolving::Convolving(bool is_transposed, const Attributes& attributes)
    : sliding_(attributes),
      kernel_(attributes.integers("kernel_shape", {})),
      groups_(attributes.integer("group", 1)),
      is_transposed_(is_transposed) {
  if (groups_ < 1) fail(ErrorKind::value, "expected at least one group, got {}", groups_);
}

std::vector<SlidingAxis> Convolving::axes(std::span<const Expr> x, std::span<const Expr> kernel) const {
  return is_transposed_ ? sliding_.transposed(x.subspan(2), kernel) : sliding_.over(x.subspan(2), kernel);
}

Lengths Convolving::result_shape(const Inference& in, std::span<const Expr> x, std::span<const Expr> weights) const {
  if (weights.size() != x.size()) {
    fail(ErrorKind::value, "expected an input and weights of one rank, got {} and {}", lengths_text(x),
         lengths_text(weights));
  }
  Lengths kernel(weights.begin() + 2, weights.end());
  if (!kernel_.empty() && kernel_.size() != kernel.size()) {
    fail(ErrorKind::value, "kernel_shape {} does not fit weights of shape {}", shape_text(kernel_),
         lengths_text(weights));
  }
  for (size_t k = 0; k < kernel_.size(); ++k)
    kernel[k] = in.same(kernel_[k], kernel[k], "kernel_shape and the weights' lengths");
  if (weights[0].known().value_or(0) % groups_ != 0) {
    fail(ErrorKind::value, "weights of shape {} cannot be split into {} groups", lengths_text(weights), groups_);
  }
  in.same(x[1], is_transposed_ ? weights[0] : weights[1] * groups_, "the channels of the input and of the weights");
  Lengths shape = {x[0], is_transposed_ ? weights[1] * groups_ : weights[0]};
  for (const SlidingAxis& axis : axes(x, kernel)) shape.push_back(axis.length);
  return shape;
}

std::optional<AxisLink> Convolving::link(const AxisQuery& query) const {
  if (query.axis == 1) return std::nullopt;
  return sliding_link(query, axes(query.in[0].shape, std::span(query.in[1].shape).subspan(2)), is_transposed_);
}

kernels::Convolution Convolving::describe(std::span<const int64_t> weights) const {
  // The input is not known yet. This stand-in is longer than any kernel, and too short to overflow with any stride.
  Dims x(weights.size(), (int64_t{1} << 31) - 1);
  x[1] = is_transposed_ ? weights[0] : weights[1] * groups_;
  kernels::Convolution shape = describe(x, weights);
  shape.batch = 0;
  for (kernels::ConvolutionAxis& axis : shape.axes) axis.in = axis.out = 0;
  return shape;
}

kernels::Convolution Convolving::describe(std::span<const int64_t> x, std::span<const int64_t> weights) const {
  kernels::Convolution shape{.batch = x[0],
                             .groups = groups_,
                             .in_channels = x[1] / groups_,
                             .out_channels = is_transposed_ ? weights[1] : weights[0] / groups_,
                             .is_transposed = is_transposed_};
  size_t index = 2;
  for (const SlidingAxis& axis : axes(to_lengths(x), to_lengths(weights.subspan(2)))) {
    shape.axes[shape.axes.size() + index - x.size()] = {x[index],    axis.length.constant(), weights[index],
                                                        axis.stride, axis.dilation,          axis.before.constant()};
    ++index;
  }
  return shape;
}

}  // namespace serrate::ops
