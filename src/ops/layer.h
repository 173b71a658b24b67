#pragma once

// Operators with weights, and the two things that passes and back ends do to them: fuse what follows, and prepare.

#include <memory>
#include <string_view>

#include "base/epilogue.h"
#include "ops/operator.h"

namespace serrate::ops {

/// A product, a convolution or a norm that ends in an `Epilogue`, and may have a residual among its inputs.
class Layer : public Operator {
 public:
  const Epilogue& epilogue() const { return *epilogue_; }
  /// The same kind of layer with other attributes.
  virtual OperatorPointer with(Attributes attributes) const { return make(name(), std::move(attributes)); }

  virtual size_t residual_input() const { return 2; }
  /// If not, the channels of its result lie on axis 1.
  virtual bool has_channels_last() const { return true; }

 protected:
  explicit Layer(const Attributes& attributes);
  /// For a back end's own layer, which is made without `make`.
  Layer(std::string_view name, Attributes attributes);

  /// The one float32 result of this shape, once a residual is seen to have it too.
  Types with_residual(const Inference& in, Lengths shape) const;
  /// Null if the call has none.
  const float* residual(const Call& call) const {
    return call.has(residual_input()) ? call[residual_input()].as<const float>() : nullptr;
  }

 private:
  /// The attributes own it.
  const Epilogue* epilogue_;
};

Attributes with_epilogue(Attributes attributes, Epilogue epilogue);

/// An operator whose kernel wants the weights, which are input 1, in a `Form` of its own. Its `evaluate` makes that
/// form anew in each call. A back end makes it once for constant weights, and calls `evaluate_with`.
template <class Form>
class PreparesWeights {
 public:
  /// It reads only the weights and, if it has any, their zero points.
  virtual Form prepare(const Call& call) const = 0;
  /// It reads only the shape of the call's weights.
  virtual void evaluate_with(const Form& weights, const Call& call) const = 0;

 protected:
  ~PreparesWeights() = default;
};

/// The input that holds the zero points of integer weights.
constexpr size_t weight_zeros_input = 3;

}  // namespace serrate::ops
