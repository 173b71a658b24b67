#pragma once

#include <algorithm>

#include "base/memory.h"
#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// Each 3×3 kernel as the terms that multiply those of a patch. The weights of a panel lie as (term, tap in depth,
/// input channel, vectors).
struct WinogradWeights {
  static constexpr int64_t terms = 16;

  /// `weights` lie as in ONNX. A panel has up to so many vectors.
  WinogradWeights(const Convolution& shape, const float* weights, int64_t vectors, int64_t lanes);

  int64_t panels() const { return divide_up(columns, width); }
  int64_t width_of(int64_t panel) const { return std::min(width, padded_columns - panel * width); }
  float* of(int64_t panel, int64_t term) const {
    return reinterpret_cast<float*>(data.get()) + (panel * terms * width + term * width_of(panel)) * depth;
  }

  int64_t depth;
  int64_t columns;
  /// To whole vectors.
  int64_t padded_columns;
  /// Of every panel but the last.
  int64_t width;
  Bytes data;
};

}  // namespace serrate::kernels
