#pragma once

#include <compare>
#include <cstdint>
#include <exception>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/function_ref.h"

namespace serrate::symbolic {

/// No axis is longer than this, which lets a slice to the largest integer simplify.
constexpr int64_t longest = int64_t{1} << 48;

/// Inclusive bounds. The extremes of int64 stand for no bound.
struct Range {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  bool contains(int64_t value) const { return low <= value && value <= high; }
  friend bool operator==(const Range&, const Range&) = default;
};

/// Thrown where multiplying out would take too many terms.
struct TooComplex : std::exception {
  const char* what() const noexcept override { return "a symbolic length has too many terms"; }
};

struct Atom;
using AtomPointer = std::shared_ptr<const Atom>;

/// A coefficient times a sorted product of atoms.
struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPointer> factors;
};

/// An int64 polynomial over atoms, in one canonical form. A plain number allocates nothing, so shape rules written
/// on expressions also serve at run time.
class Expr {
 public:
  Expr(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor)
  /// Sorts the terms and collects like ones.
  Expr(std::vector<Term> terms, int64_t constant);

  /// `slot` is the symbol's place among the values given to `evaluate`.
  static Expr symbol(std::string name, int slot, Range range = {0, longest});
  /// A symbol that only the data decides, so that `evaluate` has no value for it.
  static Expr unknown(std::string name, Range range = {0, longest});

  bool is_constant() const { return !terms_; }
  std::optional<int64_t> known() const { return terms_ ? std::nullopt : std::optional(constant_); }
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const { return terms_ ? std::span(*terms_) : std::span<const Term>(); }
  /// The atom, if the expression is exactly one.
  const Atom* atom() const;

  /// How many atoms it takes to write.
  int size() const;
  bool has_symbol(FunctionRef<bool(const Atom&)> test) const;
  /// Whether `evaluate` can compute it.
  bool is_closed() const;
  int64_t evaluate(std::span<const int64_t> slots) const;
  std::string text() const;

  /// Compares how the two are written. Expressions that are written differently may still always be equal.
  friend bool operator==(const Expr& a, const Expr& b) {
    return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || std::is_eq(compare(a, b)));
  }
  /// An order for sorting, by how expressions are written. It says nothing about which value is larger.
  friend std::strong_ordering compare(const Expr& a, const Expr& b);

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind { symbol, floor_divide, min, max, broadcast };

  Kind kind = Kind::symbol;
  Range range;
  std::string name;
  int slot = -1;
  Expr left;
  Expr right;
};

std::strong_ordering compare(const Atom& a, const Atom& b);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr product(std::span<const Expr> factors);
/// `a / b`, if the polynomials divide without a remainder.
std::optional<Expr> divide_exactly(const Expr& a, const Expr& b);
/// `b` must be positive.
Expr floor_divide(const Expr& a, const Expr& b);
Expr min(const Expr& a, const Expr& b);
Expr max(const Expr& a, const Expr& b);
/// The length that two lengths broadcast to, given that they do.
Expr broadcast(const Expr& a, const Expr& b);

Range bounds(const Expr& expr);
/// True only if `a <= b` for every value of the symbols.
bool provably_at_most(const Expr& a, const Expr& b);
bool provably_less(const Expr& a, const Expr& b);
inline bool provably_different(const Expr& a, const Expr& b) { return provably_less(a, b) || provably_less(b, a); }

}  // namespace serrate::symbolic
