#pragma once

// Everything about a tensor but its elements, and what each operation does to that. Nothing here needs storage.

#include <optional>
#include <span>
#include <vector>

#include "serrate/tensor.h"
#include "tensor/layout/structure.h"
#include "tensor/metadata/metadata.h"

namespace serrate::tensor {

struct Layout {
  Structure structure;
  /// Where each element lies, in elements from the tensor's pointer.
  Formula offset;
  Metadata metadata;
};

/// Elements in row-major order from offset 0.
Layout contiguous_layout(Structure structure, Metadata metadata = {});

/// Adds to each column's axes those parents that it can no longer do without. That happens when an axis gains a parent.
/// It also happens when an axis loses one, since lengths that an empty row had hidden may then differ.
void widen_placements(Layout& layout);

/// Builds a view. An operation only says what the new axes are, and what each old coordinate is in terms of them. The
/// builder then updates the lengths, the offsets and the metadata. For `x[2::3]` with an axis `n` of length 10:
///
///     view.add_axis({n, 3});
///     view.step_along(n, n, 2, 3);  // The old n is 2 + 3 × the new n.
///     return view.finish();
class ViewBuilder {
 public:
  explicit ViewBuilder(const Layout& source);

  /// Says what an old coordinate is in the new ones. An axis that keeps its identity and its positions needs no call.
  /// On a spatial axis this drops the geometry. `step_along` and `fix` keep it.
  void express(AxisId old_axis, Formula formula);
  /// The old coordinate is `start + step × new_axis`. `several` is false if at most one position is left. A
  /// huge step then stays out of the offsets, where it could overflow.
  void step_along(AxisId old_axis, AxisId new_axis, Formula start = 0, int64_t step = 1, bool several = true);
  /// The old coordinate is `position`, and its axis goes.
  void fix(AxisId old_axis, Formula position);
  /// Moves the substitution out, so call it after `finish`.
  Substitution take_substitution() { return std::move(substitution_); }
  /// A formula over the old axes, such as a length, in the new ones. Its axes must have been expressed.
  Formula translate(const Formula& formula) const { return substitution_(formula); }

  void add_axis(Axis axis) { structure_.push_back(std::move(axis)); }
  /// Adds an old axis as it is.
  void keep(const Axis& old_axis);
  /// The axes added so far.
  const Structure& structure() const { return structure_; }

  Layout finish();
  /// For axes that were not added one by one.
  Layout finish(Structure structure);

 private:
  /// What became of a spatial axis.
  struct Move {
    AxisId old_axis;
    std::optional<AxisId> new_axis;
    Formula start;
    int64_t step;
  };
  bool is_spatial(AxisId old_axis) const;
  std::optional<Geometry> moved_geometry(const Layout& view) const;

  const Layout& source_;
  Structure structure_;
  Substitution substitution_;
  std::vector<Move> moves_;
  bool keeps_grid_ = true;
};

/// Turns axes that may count from the end into numbers. Throws if one is out of range or comes twice.
std::vector<int> axis_numbers(std::span<const int> axes, int rank);

struct Range {
  int64_t start = 0;
  int64_t count = 0;
};
/// Python's rules for a slice of one row. Its step is not 0.
Range clamp_slice(const Slice& slice, int64_t length);

/// What an index selects. Index arrays become tables in its formulas, so even then it is a view.
struct Selection {
  Layout layout;
  /// The source's coordinates in those of the layout.
  Substitution coordinates;
  /// The axes that index arrays and masks give, along which an element may come twice.
  AxisSet array_axes = 0;
};
Selection selected(const Layout& source, std::span<const Index> indices);
inline Layout indexed(const Layout& source, std::span<const Index> indices) { return selected(source, indices).layout; }
/// Calls `take` with the view of each position on an axis.
void for_each_position(const Layout& source, int number, FunctionRef<void(Layout&&)> take);
/// The view that `filter` copies.
Layout filtered(const Layout& source, const Tensor& mask);
/// The metadata of `target` once `values`, which lie on the axes of the selection, have been written to it.
Metadata written(const Layout& target, const Selection& selection, const Layout& values);

Layout permuted(const Layout& source, std::span<const int> axes);

/// The same layout with each axis identified by its number.
Layout renumbered(const Layout& source);

/// On one axis, `length` positions from `start`. Both are formulas over earlier axes, which the caller has checked.
Layout sliced_rows(const Layout& source, int number, Formula start, Formula length);

/// Cuts axis 0 into one row for each position of `rows`, in row-major order. The caller has checked the tables.
Layout split_into_rows(const Layout& source, const Structure& rows, Table starts, Table lengths);

struct Reshaped {
  Layout layout;
  /// If not, the layout is contiguous, and needs the source's elements copied in row-major order.
  bool is_view = false;
};
Reshaped reshaped(const Layout& source, std::span<const int64_t> shape);
Reshaped flattened(const Layout& source, int start, int end);
Reshaped unflattened(const Layout& source, int axis, std::span<const Size> sizes);

struct Rolled {
  /// Contiguous, with the source's identities.
  Layout layout;
  /// How many positions of each row wrap round to its start, and how many do not.
  Formula wrapped;
  Formula rest;
};
Rolled rolled(const Layout& source, int64_t shift, int number);

struct Concatenated {
  /// Contiguous. Like the parts, it has each axis identified by its number.
  Layout layout;
  /// Where each part starts on the axis.
  std::vector<Formula> starts;
};
/// The parts must be `renumbered`.
Concatenated concatenated(std::span<const Layout> parts, int axis, GridClash on_clash = GridClash::refuse);

/// The contiguous layout of `stack`.
Layout stacked(std::span<const Layout* const> samples, int axis, std::span<const int> ragged);

/// The contiguous layout of a reduction over these axes. The others keep their identities.
Layout reduced(const Layout& source, AxisSet axes, bool keepdims);

struct Padded {
  /// Contiguous, with the source's identities.
  Layout layout;
  /// Where each element of the source goes.
  Formula destination;
};
Padded padded(const Layout& source, const PadOptions& options);

}  // namespace serrate::tensor
