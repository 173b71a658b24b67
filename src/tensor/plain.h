#pragma once

// Dense tensors without metadata. No table has to follow their axes, so an operation on them needs no formulas, whose
// building would take longer than the arithmetic on a small one. Each shortcut gives what the general way gives.

#include <array>
#include <optional>
#include <span>

#include "kernels/strided.h"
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
  /// For an axis of another `Plain`, so that there is room.
  void push_back(const Axis& axis) { axes_[rank_++] = axis; }

  kernels::Strided strided() const;
  int64_t count() const;
  bool is_packed() const;
  /// Gives the axes row-major strides.
  void pack();
  /// Lengthens axes of length 1 to fit another block of no higher rank. Says whether the two broadcast.
  bool stretch_to(const Plain& other);

  /// These axes over the storage of `x`, in which they lie.
  Tensor view_of(const Tensor& x) const;
  /// Uninitialised elements for these axes, which it packs and then stands on.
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
