#include "kernels/indexing/mask.h"

#include <algorithm>

#include "base/types.h"

namespace serrate::kernels {

TruePositions find_true(std::span<const std::byte> mask, std::span<const int64_t> lengths) {
  const auto total = std::ssize(mask) - std::count(mask.begin(), mask.end(), std::byte{0});
  // Every position is written and only a true one kept, which needs one spare place and no branch to mispredict.
  TruePositions found{std::vector<int64_t>(lengths.size()), std::vector<int64_t>(total + 1)};
  int64_t* const positions = found.positions.data();
  const std::byte* next = mask.data();
  int64_t kept = 0;
  for (size_t row = 0; row < lengths.size(); ++row) {
    const int64_t before = kept;
    const int64_t length = lengths[row];
    for (int64_t position = 0; position < length; ++position) {
      // The limit holds even if another thread writes to the mask meanwhile.
      positions[std::min<int64_t>(kept, total)] = position;
      kept += *next++ != std::byte{0} ? 1 : 0;
    }
    kept = std::min<int64_t>(kept, total);
    found.counts[row] = kept - before;
  }
  found.positions.resize(kept);
  return found;
}

std::vector<int64_t> count_true(std::span<const std::byte> mask, std::span<const int64_t> lengths) {
  std::vector<int64_t> counts(lengths.size());
  const std::byte* next = mask.data();
  for (size_t row = 0; row < lengths.size(); next += lengths[row++]) {
    counts[row] = lengths[row] - std::count(next, next + lengths[row], std::byte{0});
  }
  return counts;
}

void compress(std::byte* out, int64_t count, const std::byte* values, DType dtype, std::span<const std::byte> mask) {
  dispatch_size(dtype, [=]<class T>() {
    // Every element is written and only a chosen one kept, so there is no branch to mispredict.
    int64_t kept = 0;
    for (size_t k = 0; k < mask.size() && kept < count; ++k) {
      reinterpret_cast<T*>(out)[kept] = reinterpret_cast<const T*>(values)[k];
      kept += mask[k] != std::byte{0} ? 1 : 0;
    }
  });
}

}  // namespace serrate::kernels
