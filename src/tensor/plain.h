#pragma once

// Shortcuts for dense tensors without metadata. On a small tensor, building a layout's formulas takes longer than the
// arithmetic, and these tensors need none. Each shortcut gives the same result as the general code.

#include <array>
#include <optional>
#include <span>

#include "base/strided.h"
#include "serrate/tensor.h"
#include "tensor/layout/formula.h"

namespace serrate::tensor {

/// One strided block that has elements, and few axes.
class Plain {
 public:
  struct Axis {
    AxisId id;
    int64_t length;
    int64_t stride;

    friend bool operator==(const Axis&, const Axis&) = default;
  };

  /// Without axes.
  Plain(std::byte* first, DType dtype) : data_(first), dtype_(dtype) {}
  /// Nothing for a tensor with tables or metadata, without elements, or with many axes.
  static std::optional<Plain> of(const Tensor& x);

  std::byte* data() const { return data_; }
  int rank() const { return rank_; }
  std::span<const Axis> axes() const { return {axes_.data(), static_cast<size_t>(rank_)}; }
  Axis& operator[](int number) { return axes_[number]; }
  const Axis& operator[](int number) const { return axes_[number]; }
  /// Does not check for room, so add only the axes of another `Plain`.
  void push_back(const Axis& axis) { axes_[rank_++] = axis; }

  Strided strided() const;
  int64_t count() const;
  bool is_contiguous() const;
  /// Gives the axes row-major strides.
  void make_contiguous();
  /// Lengthens axes of length 1 to fit another block of no higher rank. Says whether the two broadcast.
  bool stretch_to(const Plain& other);

  /// These axes over the storage of `x`, in which they lie.
  Tensor view_of(const Tensor& x) const;
  /// Allocates an uninitialised tensor with these axes. This block then describes that tensor's elements.
  Tensor allocate(DType dtype);

  /// Nothing unless all are integers and slices that are in range, and select some elements.
  std::optional<Plain> indexed(std::span<const Index> indices) const;
  /// Nothing unless `order` is a permutation.
  std::optional<Plain> permuted(std::span<const int> order) const;
  /// The axes that a reduction leaves, for `allocate`.
  Plain reduced(AxisSet gone, bool keepdims) const;

 private:
  static constexpr int most_axes = 6;

  std::byte* data_;
  DType dtype_;
  int rank_ = 0;
  std::array<Axis, most_axes> axes_;
};

}  // namespace serrate::tensor
