#pragma once

// The arithmetic of ONNX's Resize, whose inputs are the data, a region, and either scales or sizes.

#include "kernels/images/taps.h"
#include "ops/attributes.h"
#include "ops/inference.h"
#include "tensor/geometry/axis_map.h"

namespace serrate::ops {

/// One axis of a resize whose lengths are numbers.
struct ResizedAxis {
  size_t axis = 0;
  int64_t from = 0;
  int64_t to = 0;
  /// The scale as a fraction, which need not be `to / from`.
  int64_t numerator = 1;
  int64_t denominator = 1;
  /// The region, in parts of the input.
  double start = 0;
  double end = 1;
};

class Resizing {
 public:
  enum class Mode { nearest, linear, cubic };
  enum class Transform { half_pixel, symmetric, pytorch_half_pixel, align_corners, asymmetric, crop, shifted };
  /// `by_direction` is the rule before opset 11: down when enlarging, and else up.
  enum class Rounding { half_down, half_up, down, up, by_direction };

  explicit Resizing(const Attributes& attributes);

  Mode mode() const { return mode_; }
  Transform transform() const { return transform_; }

  /// The shape rule.
  Lengths shape(const Inference& in) const;
  /// The axes that change, ascending. The input's lengths and the other inputs' elements must be known.
  std::vector<ResizedAxis> changed_axes(const Inference& in) const;

  /// Where on the input's axis a place of the result lies.
  double source(const ResizedAxis& axis, int64_t place) const;
  kernels::Taps taps(const ResizedAxis& axis) const;
  tensor::AxisMap map(const ResizedAxis& axis) const;

 private:
  enum class Policy { stretch, not_larger, not_smaller };

  Dims listed_axes(size_t rank) const;
  Lengths fitted(const Lengths& lengths, const Lengths& sizes) const;
  double nearest(const ResizedAxis& axis, int64_t place) const;
  double narrowing(const ResizedAxis& axis) const;
  double radius(const ResizedAxis& axis) const { return (mode_ == Mode::linear ? 1 : 2) / narrowing(axis); }
  double weight(double distance) const;

  std::optional<Dims> axes_;
  Mode mode_;
  Transform transform_;
  Rounding rounding_;
  Policy policy_;
  double cubic_coefficient_;
  bool antialiases_;
  bool excludes_outside_;
};

}  // namespace serrate::ops
