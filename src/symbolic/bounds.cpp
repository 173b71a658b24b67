// Ranges of expressions, and proofs of order between them.

#include <algorithm>

#include "serrate/error.h"
#include "symbolic/expr.h"

namespace serrate::symbolic {
namespace {

constexpr Range unbounded;
/// Each level of a proof may split it in two.
constexpr int deepest_proof = 5;

__extension__ using Wide = __int128;
/// Stands for no bound. Any sum of terms that holds one stays far outside int64.
constexpr Wide infinity = Wide{1} << 100;

struct WideRange {
  Wide low;
  Wide high;
};

Wide multiply(Wide a, Wide b) {
  if (a == 0 || b == 0) return 0;
  const auto is_huge = [](Wide value) { return value < unbounded.low || value > unbounded.high; };
  const Wide signed_infinity = (a < 0) == (b < 0) ? infinity : -infinity;
  return is_huge(a) || is_huge(b) || is_huge(a * b) ? signed_infinity : a * b;
}

WideRange term_range(const Term& term) {
  WideRange range{term.coefficient, term.coefficient};
  for (const AtomPointer& factor : term.factors) {
    const Wide low = factor->range.low == unbounded.low ? -infinity : factor->range.low;
    const Wide high = factor->range.high == unbounded.high ? infinity : factor->range.high;
    const auto [least, most] = std::minmax(
        {multiply(range.low, low), multiply(range.low, high), multiply(range.high, low), multiply(range.high, high)});
    range = {least, most};
  }
  // A lower bound of +infinity only means "beyond int64", so it becomes the largest int64. So for -infinity above.
  return {range.low == infinity ? Wide{unbounded.high} : range.low,
          range.high == -infinity ? Wide{unbounded.low} : range.high};
}

bool provably_not_negative(const Expr& expr, int depth);

/// Proves `others + scale * atom >= 0` by putting what is known of the atom in its place.
bool prove_through(const Expr& others, const Expr& scale, const Atom& atom, int depth) {
  const Range sign = bounds(scale);
  if (atom.kind == Atom::Kind::floor_divide) {
    if (!atom.right.is_constant() || (sign.low < 0 && sign.high > 0)) return false;
    const Expr worst = sign.low >= 0 ? atom.left - atom.right + 1 : atom.left;
    // The expression is an integer, so it is not negative if it is above -1. Both sides are multiplied by the divisor.
    return provably_not_negative((others + 1) * atom.right + scale * worst - 1, depth);
  }
  const bool either =
      (atom.kind == Atom::Kind::max && sign.low >= 0) || (atom.kind == Atom::Kind::min && sign.high <= 0);
  const bool left = provably_not_negative(others + scale * atom.left, depth);
  if (left == either) return left;
  return provably_not_negative(others + scale * atom.right, depth);
}

bool provably_not_negative(const Expr& expr, int depth) {
  const Range range = bounds(expr);
  if (range.low >= 0) return true;
  if (range.high < 0 || depth == 0) return false;
  // To prove min(a, b) - c >= 0 takes a proof for both a and b, while max(a, b) - c >= 0 takes one for either. The
  // first kind is split first, so that each of its two proofs can choose its own side of the second kind.
  const Term* chosen = nullptr;
  for (const Term& term : expr.terms()) {
    const Atom::Kind kind = term.factors.back()->kind;
    const bool helps = kind == (term.coefficient > 0 ? Atom::Kind::max : Atom::Kind::min);
    if (kind != Atom::Kind::symbol && (chosen == nullptr || !helps)) chosen = &term;
  }
  if (chosen == nullptr) return false;
  Term scale = *chosen;
  scale.factors.pop_back();
  return prove_through(expr - Expr({*chosen}, 0), Expr({scale}, 0), *chosen->factors.back(), depth - 1);
}

bool provably_apart(const Expr& a, const Expr& b, int64_t gap) {
  if (a.is_constant() && b.is_constant()) return Wide{a.constant()} + gap <= b.constant();
  const Range x = bounds(a);
  const Range y = bounds(b);
  if (x.high != unbounded.high && y.low != unbounded.low && x.high + gap <= y.low) return true;
  try {
    return provably_not_negative(b - a - gap, deepest_proof);
  } catch (const Error&) {
    return false;  // A coefficient overflowed.
  } catch (const TooComplex&) {
    return false;
  }
}

}  // namespace

Range bounds(const Expr& expr) {
  WideRange total{expr.constant(), expr.constant()};
  for (const Term& term : expr.terms()) {
    const WideRange range = term_range(term);
    total = {total.low + range.low, total.high + range.high};
  }
  const auto narrow = [](Wide value) {
    return static_cast<int64_t>(std::clamp<Wide>(value, unbounded.low, unbounded.high));
  };
  return {narrow(total.low), narrow(total.high)};
}

bool provably_at_most(const Expr& a, const Expr& b) { return provably_apart(a, b, 0); }
bool provably_less(const Expr& a, const Expr& b) { return provably_apart(a, b, 1); }

}  // namespace serrate::symbolic
