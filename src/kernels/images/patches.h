#pragma once

// Between volumes and their shifted patches. Images of fewer than three axes have leading lengths of 1.

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "serrate/dtype.h"

namespace serrate::kernels {

/// The volumes lie one after the other, each as (channel, i, j, k). Their patches lie as (shift, sample, head, patch,
/// channel of the head, position in the patch).
struct Patches {
  using Triple = std::array<int64_t, 3>;

  /// Each length is a multiple of the patch's, and the channels are a multiple of `head_channels`.
  std::vector<Triple> volumes;
  int64_t channels = 0;
  int64_t head_channels = 1;
  Triple patch{1, 1, 1};
  std::vector<Triple> shifts;
};

void cut_patches(std::byte* out, const std::byte* volumes, DType dtype, const Patches& patches);

/// Each voxel is the mean over the shifts. The type is float32 or float64.
void join_patches(std::byte* out, const std::byte* cut, DType dtype, const Patches& patches);

}  // namespace serrate::kernels
