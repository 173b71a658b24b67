#pragma once

// One step of one sequence through the usual cells, whose gates are sigmoids and whose other functions are tanh.

#include <cstdint>

namespace serrate::kernels {

/// The gates lie as recurrent.h says, `width` apart.
struct CellStep {
  int64_t width;
  /// The gates' sums over the state, and over the input.
  const float* sums;
  const float* given;
  /// It is updated, and copied to `out`.
  float* state;
  float* out;
};

/// Without peepholes. It updates `memory` too.
void step_usual_lstm(const CellStep& step, float* memory);
/// For a GRU that resets after its last product. `sums` has two gates, and `fresh` the third, with a `bias` or null.
void step_usual_gru(const CellStep& step, const float* fresh, const float* bias);

}  // namespace serrate::kernels
