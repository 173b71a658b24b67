#pragma once

// Integer functions of a position. Lengths, offsets and the rows of metadata columns are all formulas.

#include <array>
#include <bit>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/dims.h"
#include "base/quotient.h"

namespace serrate::tensor {

/// Names an axis wherever it moves. It is below `max_rank`, and unique within one layout.
using AxisId = int;
/// A bit for each `AxisId`.
using AxisSet = uint64_t;

constexpr AxisSet only(AxisId axis) { return AxisSet{1} << axis; }
constexpr bool contains(AxisSet axes, AxisId axis) { return (axes & only(axis)) != 0; }
constexpr bool is_subset(AxisSet some, AxisSet all) { return (some & ~all) == 0; }

/// A shared, immutable array.
struct Table {
  Table() = default;
  explicit Table(std::vector<int64_t> numbers);

  /// An index out of range reads as 0. Formulas are also evaluated for empty rows, whose index may be anything.
  int64_t operator[](int64_t index) const { return index >= 0 && index < size ? values.get()[index] : 0; }
  std::span<const int64_t> span() const { return {values.get(), static_cast<size_t>(size)}; }

  std::shared_ptr<const int64_t> values;
  int64_t size = 0;
};

/// Some positions, as an array of coordinates for each axis. An axis without one is at 0.
struct Positions {
  static constexpr int64_t capacity = 256;
  using Numbers = std::array<int64_t, capacity>;

  int64_t count = 0;
  std::array<const int64_t*, max_rank> coordinates{};
};

struct Term;

/// `constant + Σ stride × coordinate + Σ factor × table[index]`, where each factor and index is a formula again.
///
/// Take a batch of two images, 4 × 4 and 8 × 6, whose axes are (b, h, w):
///
///     heights = [4, 8]    widths = [4, 6]    starts = [0, 16]
///     length of h    heights[b]
///     offset         starts[b] + h × widths[b] + w        element (1, 2, 3) lies at 16 + 2 × 6 + 3 = 31
///
/// A view is a `Substitution`. `x[::-1, 1:]` puts `1 - b` for `b` and `h + 1` for `h`, and shares the tables above:
///
///     offset         starts[1 - b] + (h + 1) × widths[1 - b] + w
///
/// Once the coordinates that index tables are fixed (here `b`), the rest is a start and a stride for each axis. That
/// is the strided block which kernels take.
class Formula {
 public:
  Formula(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Formula coordinate(AxisId axis);
  /// `strides` is indexed by `AxisId`.
  static Formula linear(int64_t constant, Dims strides);
  static Formula lookup(Table table, Formula index);
  /// `floor(index / divisor)`. Reshapes use it where a table would need a number for each element.
  static Formula quotient(Formula index, int64_t divisor);
  static Formula of(Term term);

  int64_t constant() const { return constant_; }
  const Dims& strides() const { return strides_; }
  const std::vector<std::shared_ptr<const Term>>& terms() const { return terms_; }
  bool is_constant() const { return strides_.empty() && terms_.empty(); }
  bool is_linear() const { return terms_.empty(); }
  /// The axes that it mentions at all, and those that index a table.
  AxisSet axes() const;
  AxisSet table_axes() const;
  /// The number of table reads in one evaluation.
  int64_t weight() const;

  void add(const Formula& other, int64_t scale = 1);
  /// The product with a constant or a single lookup, which is what a length is.
  Formula times(const Formula& length) const;
  /// How much it grows with each step on an axis that indexes no table.
  Formula stride(AxisId axis) const;
  /// With the coordinates of these axes at 0.
  Formula at_origin_of(AxisSet axes) const;

  /// `position` is indexed by `AxisId`, and axes past its end are at 0.
  int64_t at(std::span<const int64_t> position) const;
  void evaluate(const Positions& positions, Positions::Numbers& out) const;

  /// Compares the form and the tables' addresses. Formulas that differ in those may still give the same numbers.
  friend bool operator==(const Formula& a, const Formula& b);

 private:
  friend class Substitution;
  void add_term(const std::shared_ptr<const Term>& term, int64_t scale);
  void trim();

  int64_t constant_;
  Dims strides_;
  std::vector<std::shared_ptr<const Term>> terms_;
};

inline Formula operator+(Formula a, const Formula& b) {
  a.add(b);
  return a;
}

inline Formula operator-(Formula a, const Formula& b) {
  a.add(b, -1);
  return a;
}

struct Term {
  /// With a divisor there is no table, and the term reads `floor(index / divisor)`.
  Table table;
  int64_t divisor = 0;
  Formula index;
  Formula factor = 1;

  // `Formula::of` fills these in.
  AxisSet axes = 0;
  AxisSet table_axes = 0;
  int64_t weight = 0;

  int64_t read(int64_t at) const;
};

inline int64_t Term::read(int64_t at) const { return divisor == 0 ? table[at] : floor_quotient(at, divisor); }

/// Replaces old coordinates with formulas over new ones, all at once. The axes that it does not name stay.
class Substitution {
 public:
  void replace(AxisId axis, Formula formula);

  Formula operator()(const Formula& formula) const;
  /// The new axes that stand for these old ones.
  AxisSet image(AxisSet axes) const;

 private:
  AxisSet replaced_ = 0;
  std::vector<std::pair<AxisId, Formula>> replacements_;
};

}  // namespace serrate::tensor
