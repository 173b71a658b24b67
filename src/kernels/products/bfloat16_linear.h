#pragma once

// Linear layers that round both factors to bfloat16, and add their products in float32.

#include <memory>

#include "kernels/products/linear.h"

namespace serrate::kernels {

enum class BFloat16Products {
  missing,
  /// oneDNN can do them with AVX-512, more slowly than float32.
  emulated,
  native,
};

/// What this processor has.
BFloat16Products bfloat16_products();

/// `weights` is float32 of shape (depth, columns), and neither is 0. Throws where the products are missing.
std::unique_ptr<LinearMethod> bfloat16_method(const Strided& weights);

}  // namespace serrate::kernels
