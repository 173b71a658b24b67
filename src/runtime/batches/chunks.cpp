#include "runtime/batches/chunks.h"

#include <algorithm>

namespace serrate::runtime {

Chunks cut_into_chunks(std::span<int64_t> samples, std::span<const float> sizes, double target, int threads,
                       double largest) {
  // In a smaller chunk than this, reading the weights takes as long as multiplying by them.
  const double smallest = target / 4;
  target = std::max(target, largest);
  double remaining = 0;
  for (const int64_t sample : samples) remaining += sizes[sample];

  // A large sample at the end would leave the other threads idle, so those go first.
  const auto large_end =
      std::stable_partition(samples.begin(), samples.end(), [&](int64_t sample) { return sizes[sample] > smallest; });
  std::stable_sort(samples.begin(), large_end, [&](int64_t a, int64_t b) { return sizes[a] > sizes[b]; });

  Chunks chunks;
  const double total = remaining;
  while (!samples.empty()) {
    const bool too_little_to_share = chunks.narrow.empty() && remaining < 2 * smallest * threads;
    const bool too_large_to_share =
        chunks.narrow.empty() && sizes[samples[0]] > std::max(total / (2 * threads), smallest);
    // Chunks shrink towards the end, so that the threads finish together.
    double limit = threads == 1 ? target : std::clamp(remaining / (2 * threads), smallest, target);
    if (too_little_to_share || too_large_to_share) limit = target;
    size_t count = 0;
    double size = 0;
    do {
      size += sizes[samples[count++]];
    } while (count < samples.size() && size + sizes[samples[count]] / 2 <= limit);
    (too_little_to_share || too_large_to_share ? chunks.wide : chunks.narrow).emplace_back(samples.first(count));
    samples = samples.subspan(count);
    remaining -= size;
  }
  return chunks;
}

}  // namespace serrate::runtime
