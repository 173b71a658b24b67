#pragma once

// Kernels that find elements by their values. All blocks are row-major.

#include <optional>
#include <span>
#include <vector>

#include "base/strided.h"

namespace serrate::kernels {

/// The places, in row-major order, of the elements other than zero.
std::vector<int64_t> find_nonzero(const Strided& x);

/// Writes rising row-major places as int64 (axes, places): their positions on each axis of `shape`.
void unravel(const Strided& out, std::span<const int64_t> places, const Dims& shape);

/// The slices along the middle axis of (outer, length, inner), in groups of equal ones.
struct Groups {
  /// For each group, its first slice and how many it has.
  std::vector<int64_t> firsts;
  std::vector<int64_t> counts;
  /// For each slice, its group.
  std::vector<int64_t> of_slice;
};

/// Groups come in rising order if `sorted`, and else as they first occur. All NaNs are equal, and the largest.
Groups group_equal(const Strided& x, bool sorted);

struct Suppression {
  /// Whether a box is its centre and size, rather than two opposite corners.
  bool centred = false;
  int64_t most_per_class = 0;
  /// A box goes if its intersection over union with a better one is above this.
  float most_overlap = 0;
  /// A box counts only if its score is above this.
  std::optional<float> score_threshold;
};

/// Greedy non-maximum suppression of float32 boxes (batch, box, 4) with scores (batch, class, box). Gives the batch,
/// class and number of each box that stays, one after the other.
std::vector<int64_t> suppress_overlaps(const Strided& boxes, const Strided& scores, const Suppression& options);

}  // namespace serrate::kernels
