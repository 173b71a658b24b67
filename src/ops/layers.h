#pragma once

// What the operators `packed_conv`, `narrow_conv` and `fused_norm` hold among their attributes.

#include <memory>

#include "kernels/convolution/filters.h"
#include "ops/attributes.h"

namespace serrate::ops {

/// The attribute `filters`: a convolution's constant float32 weights.
struct PackedFilters : Opaque {
  PackedFilters(const kernels::Convolution& settings, const Constant& weights)
      : filters(settings, weights.data), shape(weights.shape) {}
  std::string text() const override;

  kernels::Filters filters;
  Dims shape;
};

/// The attribute `finish`.
struct Finishing : Opaque {
  explicit Finishing(kernels::Finish values) : finish(std::move(values)) {}
  std::string text() const override;

  kernels::Finish finish;
};

/// The attribute `after` of a `narrow_conv`: the layers that its input passes first.
struct EarlierLayers : Opaque {
  explicit EarlierLayers(std::vector<Attributes> list) : layers(std::move(list)) {}
  std::string text() const override;

  std::vector<Attributes> layers;
};

/// Null if the attribute is missing. It lives as long as any copy of the attributes.
template <class Kind>
const Kind* find_prepared(const Attributes& attributes, std::string_view name) {
  const auto* found = attributes.find<std::shared_ptr<const Opaque>>(name);
  return found != nullptr ? dynamic_cast<const Kind*>(found->get()) : nullptr;
}

inline const kernels::Finish& finish_of(const Attributes& attributes) {
  return find_prepared<Finishing>(attributes, "finish")->finish;
}

inline Attributes with_finish(Attributes attributes, kernels::Finish finish) {
  attributes.set("finish", std::make_shared<const Finishing>(std::move(finish)));
  return attributes;
}

/// The layers of a `narrow_conv`, its own last.
std::vector<Attributes> layers_of(const Attributes& attributes);

}  // namespace serrate::ops
