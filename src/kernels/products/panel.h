#pragma once

// The register-tiled product under linear layers and attention.

#include <cstdint>

#include "base/function_ref.h"
#include "kernels/epilogue.h"
#include "kernels/intervals.h"

namespace serrate::kernels {

/// `out = activation(row_scale * (bias + a × b) + addend)`, for a `b` that is at most one panel wide.
///
/// Each element adds its products in order of depth, so its bits do not depend on how many rows share the call.
struct PanelProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;

  /// Element (row, k) is `a[row * a_stride + k * a_step]`.
  const float* a = nullptr;
  int64_t a_stride = 0;
  int64_t a_step = 1;
  /// Each row of `b` can be read up to a whole number of vectors.
  const float* b = nullptr;
  int64_t b_stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;

  // These are optional. The addend lies as `out` does, and may be `out`.
  const float* bias = nullptr;
  const float* row_scale = nullptr;
  const float* addend = nullptr;
  RowActivation activation;

  /// What the next call will read, fetched into the cache little by little meanwhile.
  const float* upcoming = nullptr;
  int64_t upcoming_count = 0;
};

struct PanelKernel {
  /// Floats in a vector.
  int64_t lanes;
  /// Rows in a tile.
  int64_t rows;
  /// Columns in a panel.
  int64_t width;
  void (*multiply)(const PanelProduct&);
};

/// The kernel for this processor.
const PanelKernel& panel_kernel();

/// The sizes of a product with prepared weights.
struct Tiling {
  int64_t rows;
  int64_t tile_rows;
  /// As many as should meet a panel at a time.
  int64_t block_rows;
  int64_t panels;
  /// As many as the work is worth.
  int64_t threads;
};

/// Shares a product out to threads, and calls `body(rows, panels)` for each part.
void for_each_block(const Tiling& tiling, FunctionRef<void(Interval, Interval)> body);

}  // namespace serrate::kernels
