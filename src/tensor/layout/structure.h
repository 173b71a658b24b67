#pragma once

// A tensor's axes and their lengths, apart from where its elements lie.

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "tensor/layout/formula.h"

namespace serrate::tensor {

struct Axis {
  AxisId id = 0;
  /// A constant, or a lookup in a table over earlier axes. The axis is then *marked* as ragged, even if all the
  /// lengths in the table agree.
  Formula length;

  bool is_ragged() const { return !length.is_constant(); }
  friend bool operator==(const Axis&, const Axis&) = default;
};

/// Axes in order. An axis has a *number*, which is its place, and an *identity*, which stays with it when it moves.
///
/// A set of axes is *closed* if it includes the parents of each. Only such a set has positions: in a batch of
/// sentences, {sample, word} is closed, and {word} is not. Parameters called `closed` must be closed.
class Structure {
 public:
  Structure() = default;
  /// Regular axes, each identified by its number. Throws on a negative length or a size that overflows.
  explicit Structure(std::span<const int64_t> shape);

  void reserve(size_t rank) { own_axes().reserve(rank); }
  /// Throws past `max_rank`.
  void push_back(Axis axis);

  int rank() const { return static_cast<int>(all_axes().size()); }
  const Axis& operator[](int number) const { return (*axes_)[number]; }
  auto begin() const { return all_axes().begin(); }
  auto end() const { return all_axes().end(); }

  AxisSet ids() const { return ids_; }
  /// Between axis numbers, in rising order, and identities.
  std::vector<int> numbers(AxisSet axes) const;
  AxisSet ids(std::span<const int> numbers) const;
  /// The axes from number `begin` up to `end`. Those from 0 are always closed.
  AxisSet ids(int begin, int end) const;

  /// The first `count` axes on their own.
  Structure leading(int count) const;

  /// These axes with their parents, and theirs.
  AxisSet closure(AxisSet axes) const;
  /// The closed set of axes on which the lengths of these depend.
  AxisSet parents(AxisSet axes) const;
  bool is_regular() const { return parents(ids_) == 0; }

  /// Calls `visit` on the positions in row-major order, some at a time, until it returns false. Says whether it got
  /// through them all.
  bool visit(AxisSet closed, FunctionRef<bool(const Positions&)> visit) const;
  /// The number of positions.
  int64_t count(AxisSet closed) const;
  /// The product of the lengths of `inner` at each position.
  void block_sizes(AxisSet inner, const Positions& positions, Positions::Numbers& out) const;
  /// The number of positions of `inner` within each position of `closed`, which has all their other parents.
  std::vector<int64_t> counts_within(AxisSet closed, AxisSet inner) const;
  /// The formula's value at each position, in row-major order.
  std::vector<int64_t> tabulate(AxisSet closed, const Formula& formula) const;
  /// The formula that counts the positions in row-major order, from 0.
  Formula numbering(AxisSet closed) const;
  /// A quick test of whether a formula is the numbering of all axes. It compares forms only, so it can miss one.
  bool is_numbering(const Formula& formula) const;
  /// Keeps the numbering of all axes and their count, so that asking again takes no time in proportion to the rows.
  void remember_numbering();
  /// The same for a caller that knows them already.
  void remember_numbering(Formula numbering, int64_t count);
  /// The formula that gives these values, one for each position in row-major order.
  Formula lookup(AxisSet closed, std::vector<int64_t> values) const;

  /// As Python prints a shape: "(3, None)".
  std::string text() const;

  /// Compares the formulas' form. `compare_lengths` compares the lengths themselves.
  friend bool operator==(const Structure& a, const Structure& b) {
    return a.axes_ == b.axes_ || std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  struct Numbering {
    AxisSet axes = 0;
    Formula formula;
    int64_t count = 0;
  };
  std::span<const Axis> all_axes() const { return axes_ ? std::span<const Axis>(*axes_) : std::span<const Axis>(); }
  std::vector<Axis>& own_axes();
  Numbering number(AxisSet closed) const;
  bool remembers(AxisSet closed) const { return remembered_ && remembered_->axes == (closed & ids_); }

  /// Copies share the axes until one of them adds another. Null without any.
  std::shared_ptr<std::vector<Axis>> axes_;
  AxisSet ids_ = 0;
  std::shared_ptr<const Numbering> remembered_;
};

/// The lowest identity outside `taken`, to which it is added.
AxisId take_free_id(AxisSet& taken);

/// Turns the identities of `from` into those that `to` has at the same axis numbers.
Substitution renaming(const Structure& from, const Structure& to);

/// Rewrites a formula as one table for its start and one for each stride. Views of views nest ever more tables.
Formula retabulate(const Structure& structure, const Formula& formula);

/// For messages: " in row 3" or " in row (0, 2)" for a position of `closed` in row-major order, and nothing without
/// axes.
std::string row_text(const Structure& structure, AxisSet closed, int64_t row);

/// As Python prints a tuple.
std::string numbers_text(std::span<const int> numbers);

}  // namespace serrate::tensor
