#pragma once

#include <algorithm>

#include "ops/layer.h"
#include "ops/shape_rules/convolving.h"
#include "passes/pattern.h"

namespace serrate::backends {

/// A shape whose channels lie last, with them on axis 1.
template <class Shape>
Shape channels_first(Shape shape) {
  std::rotate(shape.begin() + 1, shape.end() - 1, shape.end());
  return shape;
}

inline ops::Lengths channels_last(ops::Lengths shape) {
  std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

/// Whether each place of the result reads the same place of the input and no other, whatever the input's shape.
bool is_pointwise_convolution(const ops::Attributes& attributes, const ops::Type& weights);

/// What each back end's `packed_conv` shares: a float32 convolution whose channels lie last. Inputs: the data, weights
/// of ONNX's shape, and optionally a residual. The bias is in the epilogue, and `transposed` among the attributes.
class PackedConvolution : public ops::Layer {
 public:
  ops::Types infer(const ops::Inference& in) const final;
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const final;

  bool is_pointwise(const ops::Type& weights) const { return is_pointwise_convolution(attributes(), weights); }
  /// For shapes that have passed the rule.
  kernels::Convolution describe(const Dims& x, const Dims& weights) const;

 protected:
  explicit PackedConvolution(const ops::Attributes& attributes);

 private:
  ops::Convolving convolving_;
};

/// Whether the node is a `conv` or a `conv_transpose`.
bool is_convolution(const graph::Graph& graph, const graph::Node& node);
/// What the weights and the attributes of such a node tell of its shape. The weights' lengths must be numbers.
kernels::Convolution convolution_shape(const graph::Graph& graph, const graph::Node& node);
/// The attributes for a layer that replaces the convolution that is matched. A constant bias becomes the epilogue.
ops::Attributes convolution_attributes(const passes::Match& match);

}  // namespace serrate::backends
