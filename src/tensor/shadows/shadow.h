#pragma once

// The metadata of a dense tensor whose values another library computes. That library has checked the arguments and
// knows the result's shape. These rules say what the result carries, and throw where they cannot.

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/geometry/regridding.h"

namespace serrate::tensor {

/// An entry that was dropped on the way to a tensor.
struct Loss {
  std::string key;
  /// Empty until `Shadow::blame` names it.
  std::string operation;
  /// The operation has no rule, so the samples may still be there, in any order.
  bool is_unexplained = false;
};

/// A layout without storage, which remembers what it has lost.
class Shadow : public Meta {
 public:
  using Losses = std::shared_ptr<const std::vector<Loss>>;

  explicit Shadow(Layout layout, Losses losses = {});
  /// Without metadata.
  explicit Shadow(std::span<const int64_t> shape) : Shadow(Layout{Structure(shape), 0, {}}) {}

  /// Puts them in order.
  static Losses share(std::vector<Loss> losses);

  const Layout& layout() const;
  bool has_shape(std::span<const int64_t> shape) const;
  /// In the order of their keys, and null without any. One whose key has been set since is no loss any more.
  const Losses& losses() const { return losses_; }
  const Loss* find_loss(std::string_view key) const;

  /// Names the operation that the last rules stood for.
  void blame(std::string_view operation);
  /// For an operation in place.
  void become(const Shadow& other);

  /// Plain values without arrays, which loaders that admit no foreign type can read.
  MetaValue state() const;
  static Shadow from_state(const MetaValue& state);

 private:
  Losses losses_;
};

namespace shadows {

using Operands = std::span<const Shadow* const>;
using Lengths = std::span<const int64_t>;

/// The result of any rule, with a note of the operands' entries that it lacks.
Shadow accounted(Layout layout, Operands operands, bool is_unexplained = false);

/// For an operation without a rule: only entries of whole tensors stay, and only if no operand disputes them.
Shadow unexplained(Operands operands, Lengths shape);
/// Elementwise. Operands on different grids leave no geometry.
Shadow joined(Operands operands, Lengths shape);
/// Each axis goes to the axis of the result that `places` names, or is used up if that is -1: reductions, products.
Shadow carried(const Shadow& source, std::span<const int> places, Lengths shape);
/// Over these axes, or over all if there are none. The shape says whether they were kept.
Shadow reduced(const Shadow& source, std::span<const int> axes, Lengths shape);

/// As PyTorch indexes: unlike in NumPy, integers have no say in where the axes of index arrays go.
Shadow indexed(const Shadow& source, std::span<const Index> indices);
/// The target once the values have been written to it.
Shadow written(const Shadow& target, std::span<const Index> indices, const Shadow& values);
Shadow reshaped(const Shadow& source, Lengths shape);
/// As in PyTorch, a tensor without axes takes any.
Shadow swapped(const Shadow& source, int first, int second);
Shadow rolled(const Shadow& source, int64_t shift, int axis);
Shadow stacked(Operands samples, int axis);
/// Channels on different grids leave no geometry.
Shadow concatenated(Operands parts, int axis);

/// A map for each of the last axes that changes. With `mixes_channels` the axis before those carries nothing.
Shadow regridded(const Shadow& source, Lengths shape, std::span<const std::optional<AxisMap>> maps,
                 bool mixes_channels);

}  // namespace shadows
}  // namespace serrate::tensor
