#pragma once

// Filters that work on one axis after another, as pooling, resizing and resampling do. They take any axes of a block of
// any rank, so channels may lie before the spatial axes, after them, or both.

#include <cstdint>
#include <span>
#include <vector>

#include "base/strided.h"

namespace serrate::kernels {

/// What each place of the result reads along one axis: `count` elements, `step` apart, from `first` on.
struct Taps {
  size_t axis = 0;
  int64_t step = 1;
  /// In range wherever `count` is not 0.
  std::vector<int64_t> first;
  std::vector<int64_t> count;
  /// For a sum or a blend, tap `k` of place `i` has `weights[k * weight_stride + i]`.
  std::vector<double> weights;
  int64_t weight_stride = 0;
};

/// `pick` takes the one tap that each place has. `max` propagates NaN, and of no taps is the lowest value. `blend`
/// moves the result towards each tap by its weight, so weights of 1 and w interpolate between two taps. Unlike a sum it
/// gives equal neighbours back exactly.
enum class Combine { pick, max, sum, blend };

/// Both blocks are row-major and of one type, and differ only on the axes of `taps`, which ascend. Integer sums are
/// rounded and saturate. If the first taps are on axis 1, `in` may have any strides, and for a blend into float32 any
/// type.
void combine_taps(Combine combine, const Strided& out, const Strided& in, std::span<const Taps> taps);

/// For each element of `largest`, which `Combine::max` made of `in` over its last axes, the first place in `in` that
/// holds it, or -1 for a place without taps. With `column_major` the first of those axes counts fastest.
void locate_largest(int64_t* out, const Strided& largest, const Strided& in, std::span<const Taps> taps,
                    bool column_major);

}  // namespace serrate::kernels
