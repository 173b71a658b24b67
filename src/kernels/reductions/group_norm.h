#pragma once

#include <cstdint>

#include "base/strided.h"
#include "kernels/epilogue.h"

namespace serrate::kernels {

struct GroupNorm {
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t places = 1;
  /// It divides the channels.
  int64_t groups = 1;
  double epsilon = 0;
  /// Only for the form that takes an `Epilogue`.
  bool channels_last = false;
};

/// Gives each group of channels mean 0 and variance 1, then scales and shifts it. All are row-major floats. `scale`
/// and `shift` have no data, or one entry for each channel or each group.
void group_norm(const GroupNorm& norm, const Strided& out, const Strided& x, const Strided& scale,
                const Strided& shift);

void group_norm(const GroupNorm& norm, const LayerData& data, const Epilogue& epilogue);
/// The same, which rounds only its results.
void group_norm(const GroupNorm& norm, BFloat16* out, const float* x, const float* residual, const Epilogue& epilogue);

}  // namespace serrate::kernels
