#include "job/distance.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/types.h"

namespace serrate::job {
namespace {

constexpr size_t most_dice_labels = 256;

/// Converts a stretch at a time, since a scan's scores are large.
template <class T, class Visit>
void for_each_pair(const Tensor& a, const Tensor& b, const Visit& visit) {
  constexpr int64_t stretch = 1 << 16;
  const Tensor flat_a = a.reshape({a.numel()});
  const Tensor flat_b = b.reshape({b.numel()});
  for (int64_t start = 0; start < a.numel(); start += stretch) {
    const Tensor part_a = flat_a.index({Slice{start, start + stretch}}).astype(dtype_of<T>());
    const Tensor part_b = flat_b.index({Slice{start, start + stretch}}).astype(dtype_of<T>());
    const std::span<const T> values_a = part_a.values<T>();
    const std::span<const T> values_b = part_b.values<T>();
    for (size_t place = 0; place < values_a.size(); ++place) visit(values_a[place], values_b[place]);
  }
}

/// Without metadata and geometry, which reshaping would have to follow.
Tensor bare_values(Tensor x) {
  x.set_affine(std::nullopt);
  if (x.meta().size() > 0) x.meta().clear();
  return x;
}

}  // namespace

void Distance::add(const Tensor& result, const Tensor& reference) {
  if (result.shape() != reference.shape()) {
    ++other_shapes_;
  } else if (is_float(reference.dtype())) {
    add_floats(bare_values(result), bare_values(reference));
  } else {
    add_labels(bare_values(result), bare_values(reference));
  }
}

void Distance::add_scores(const Tensor& result, const Tensor& reference, int class_axis) {
  add(result, reference);
  if (result.shape() != reference.shape() || reference.numel() == 0 || reference.size(class_axis) < 2) return;
  add_labels(bare_values(result).argmax(class_axis), bare_values(reference).argmax(class_axis));
}

void Distance::add_floats(const Tensor& result, const Tensor& reference) {
  double product = 0;
  double squares_a = 0;
  double squares_b = 0;
  double largest = 0;
  for_each_pair<double>(result, reference, [&](double a, double b) {
    if (!std::isfinite(a) || !std::isfinite(b)) {
      if (a != b && !(std::isnan(a) && std::isnan(b))) largest = std::numeric_limits<double>::infinity();
      return;
    }
    product += a * b;
    squares_a += a * a;
    squares_b += b * b;
    largest = std::max(largest, std::abs(a - b));
  });
  largest_error_ = std::max(largest_error_.value_or(0), largest);
  if (reference.numel() < 2 || squares_a + squares_b == 0) return;
  const double cosine = product == 0 ? 0 : product / (std::sqrt(squares_a) * std::sqrt(squares_b));
  least_cosine_ = std::min(least_cosine_.value_or(1), cosine);
}

void Distance::add_labels(const Tensor& result, const Tensor& reference) {
  labels_ += reference.numel();
  for_each_pair<int64_t>(result, reference, [&](int64_t a, int64_t b) {
    same_labels_ += a == b ? 1 : 0;
    if (overlaps_.size() > most_dice_labels) return;
    Overlap& overlap = overlaps_[b];
    ++overlap.sizes;
    ++(a == b ? overlap : overlaps_[a]).sizes;
    overlap.in_both += a == b ? 1 : 0;
  });
}

std::optional<double> Distance::share_of_same_labels() const {
  if (labels_ == 0) return std::nullopt;
  return static_cast<double>(same_labels_) / static_cast<double>(labels_);
}

std::optional<double> Distance::least_dice() const {
  if (overlaps_.empty() || overlaps_.size() > most_dice_labels) return std::nullopt;
  double least = 1;
  for (const auto& [label, overlap] : overlaps_) {
    least = std::min(least, 2 * static_cast<double>(overlap.in_both) / static_cast<double>(overlap.sizes));
  }
  return least;
}

}  // namespace serrate::job
