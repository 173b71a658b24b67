#pragma once

// The parts of an `Epilogue` that kernels apply to results which are already in memory.

#include <cstdint>

#include "base/epilogue.h"
#include "kernels/elementwise/float_runs.h"

namespace serrate::kernels {

/// The arrays of one layer. The residual is null, or lies as `out` does.
struct LayerData {
  float* out = nullptr;
  const float* x = nullptr;
  const float* residual = nullptr;
};

/// Null for no curve.
UnaryRun curve_run(Epilogue::Curve curve);

/// The slopes, the clamp and the curve of an epilogue, for the rows of a product.
class RowActivation {
 public:
  RowActivation() = default;
  /// For rows that start at this channel. The epilogue must outlive it.
  RowActivation(const Epilogue& epilogue, int64_t first_channel);

  void operator()(float* row, int64_t count) const {
    if (piecewise_ != nullptr) leak_and_clamp(row, count);
    if (run_ != nullptr) run_(row, row, count);
  }

 private:
  void leak_and_clamp(float* row, int64_t count) const;

  /// Null unless there is more to do than `run_` can.
  const Epilogue* piecewise_ = nullptr;
  int64_t first_channel_ = 0;
  UnaryRun run_ = nullptr;
};

/// Convolutions and norms do the rest of their epilogue in registers. A curve needs too many of those, so it is applied
/// afterwards, in place.
void apply_curve(const Epilogue& epilogue, float* out, int64_t count);

}  // namespace serrate::kernels
