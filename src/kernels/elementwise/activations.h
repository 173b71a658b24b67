#pragma once

// The activations that take parameters, or that only networks use.

#include "base/strided.h"

namespace serrate::kernels {

struct Activation {
  enum class Kind {
    /// alpha·x below 0.
    leaky_relu,
    /// alpha·(e^x - 1) below 0, and all of it times beta.
    selu,
    /// alpha·(e^(x / alpha) - 1) below 0.
    celu,
    /// alpha·x + beta, held within 0..1.
    hard_sigmoid,
    /// x times that.
    hard_swish,
    /// x·sigmoid(alpha·x).
    swish,
    mish,
    softsign,
    /// 0 unless x > alpha.
    thresholded_relu,
    /// 0 within ±alpha, and elsewhere x moved toward 0 by beta.
    shrink,
  };

  Kind kind;
  double alpha = 0;
  double beta = 0;
};

/// Both are row-major floats of one type and shape. `x` may be `out`.
void activate(const Activation& activation, const Strided& out, const Strided& x);
/// The same for a run of float32, on this thread.
void activate(const Activation& activation, float* out, const float* x, int64_t count);

/// A leaky ReLU whose slopes broadcast to the shape of `x`. All are float32, or all float64.
void prelu(const Strided& out, const Strided& x, const Strided& slopes);

}  // namespace serrate::kernels
