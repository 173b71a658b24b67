#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "serrate/tensor.h"

namespace serrate::job {

/// How far one output's results lie from reference ones, over many samples. A measure that has no meaning for these
/// results gives nothing.
class Distance {
 public:
  /// Floats are scores or embeddings, and anything else is labels. Both tensors are regular.
  void add(const Tensor& result, const Tensor& reference);
  /// Also compares the labels that scores with several classes along this axis stand for.
  void add_scores(const Tensor& result, const Tensor& reference, int class_axis);

  /// Of any one sample, taken as one vector.
  std::optional<double> least_cosine() const { return least_cosine_; }
  /// Infinite if only one of two elements is NaN or infinite.
  std::optional<double> largest_error() const { return largest_error_; }
  std::optional<double> share_of_same_labels() const;
  /// Of any label, over all samples. Nothing for more than 256 labels.
  std::optional<double> least_dice() const;
  /// The samples whose two results differ in shape, and so count for nothing else.
  int64_t other_shapes() const { return other_shapes_; }

 private:
  struct Overlap {
    int64_t in_both = 0;
    /// How many elements have the label in the results, plus how many in the reference.
    int64_t sizes = 0;
  };

  void add_floats(const Tensor& result, const Tensor& reference);
  void add_labels(const Tensor& result, const Tensor& reference);

  std::optional<double> least_cosine_;
  std::optional<double> largest_error_;
  int64_t labels_ = 0;
  int64_t same_labels_ = 0;
  /// By label. It stops growing once there are too many.
  std::map<int64_t, Overlap> overlaps_;
  int64_t other_shapes_ = 0;
};

}  // namespace serrate::job
