#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "kernels/quantized/integer_epilogue.h"
#include "ops/layer.h"
#include "ops/shape_rules/convolving.h"

namespace serrate::backends::cpu {

/// What a `QuantizedLayer` does after its epilogue.
struct Requantization {
  /// One for all filters or one for each, or none to leave the results float32.
  std::vector<kernels::Quantization> bytes;
  /// As in `kernels::IntegerEpilogue`.
  std::optional<kernels::ByteArithmetic> then;
  size_t position = 0;
};

/// A `quantized_conv`, or a `quantized_linear` along the last axis, of bytes with constant bytes.
///
/// Inputs: the data, the handle of `kernels::IntegerFilters`, optionally a residual, the data's zero points, and with
/// `dynamic` the data's one scale. The weights are typed as a convolution's, with the filters first. Without an
/// epilogue the results are the int32 sums. A convolution has its channels on axis 1, or else says `channels_last`.
class QuantizedLayer final : public ops::Layer {
 public:
  static constexpr size_t zero_input = 3;
  static constexpr size_t scale_input = 4;

  QuantizedLayer(bool convolves, const ops::Attributes& attributes);

  ops::OperatorPointer with(ops::Attributes attributes) const override;
  ops::OperatorPointer with(Requantization requantization) const;
  const Requantization& requantization() const { return *requantization_; }

  ops::Types infer(const ops::Inference& in) const override;
  void evaluate(const ops::Call& call) const override;
  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override;
  std::optional<ops::AxisLink> link(const ops::AxisQuery& query) const override;
  bool slides_kernel() const override { return convolving_.has_value(); }
  bool has_channels_last() const override { return has_channels_last_; }

 private:
  std::optional<ops::Convolving> convolving_;
  bool has_channels_last_;
  /// The attributes own it.
  const Requantization* requantization_;
  kernels::IntegerEpilogue steps_;
};

/// Null for any other node, and for none.
const QuantizedLayer* as_quantized_layer(const graph::Node* node);

}  // namespace serrate::backends::cpu
