#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace serrate::runtime {

/// Runs of samples, by their numbers in the batch.
struct Chunks {
  /// To run one after another, each on all threads.
  std::vector<std::span<const int64_t>> wide;
  /// To run side by side, each on one thread, and to be started in this order.
  std::vector<std::span<const int64_t>> narrow;
};

/// Reorders `samples`, and cuts them into chunks of about `target` that keep all threads busy to the end. `sizes` has
/// an entry for every sample of the batch. Where all threads have enough to do, chunks grow up to `largest`.
Chunks cut_into_chunks(std::span<int64_t> samples, std::span<const float> sizes, double target, int threads,
                       double largest = 0);

}  // namespace serrate::runtime
