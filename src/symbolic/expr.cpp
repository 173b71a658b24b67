// The canonical form, and the ring of polynomials on it.

#include "symbolic/expr.h"

#include <algorithm>
#include <iterator>

#include "base/fail.h"

namespace serrate::symbolic {
namespace {

constexpr size_t most_terms = 256;

using Factors = std::vector<AtomPointer>;

bool precedes(const AtomPointer& a, const AtomPointer& b) { return std::is_lt(compare(*a, *b)); }

/// Higher degrees come first, so that the leading term of a product is the product of the leading terms.
std::strong_ordering compare_factors(const Factors& a, const Factors& b) {
  if (a.size() != b.size()) return b.size() <=> a.size();
  return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end(),
                                                [](const auto& x, const auto& y) { return compare(*x, *y); });
}

/// The terms with the constant as the last of them.
std::vector<Term> all_terms(const Expr& expr) {
  std::vector<Term> terms(expr.terms().begin(), expr.terms().end());
  if (expr.constant() != 0) terms.push_back({expr.constant(), {}});
  return terms;
}

Expr from_symbol(std::string name, int slot, Range range) {
  if (range.low == range.high) return range.low;
  return {{Term{1, {std::make_shared<Atom>(Atom{.range = range, .name = std::move(name), .slot = slot})}}}, 0};
}

int64_t evaluate_atom(const Atom& atom, std::span<const int64_t> slots) {
  if (atom.kind == Atom::Kind::symbol) return slots[atom.slot];
  const int64_t left = atom.left.evaluate(slots);
  const int64_t right = atom.right.evaluate(slots);
  switch (atom.kind) {
    case Atom::Kind::min: return std::min(left, right);
    case Atom::Kind::max: return std::max(left, right);
    case Atom::Kind::broadcast: return left == 1 ? right : left;
    default: return floor_divide(left, right).constant();
  }
}

}  // namespace

Expr::Expr(std::vector<Term> terms, int64_t constant) : constant_(constant) {
  std::sort(terms.begin(), terms.end(),
            [](const Term& a, const Term& b) { return std::is_lt(compare_factors(a.factors, b.factors)); });
  std::vector<Term> collected;
  for (Term& term : terms) {
    if (term.factors.empty()) {
      constant_ = checked_add(constant_, term.coefficient);
    } else if (!collected.empty() && std::is_eq(compare_factors(collected.back().factors, term.factors))) {
      collected.back().coefficient = checked_add(collected.back().coefficient, term.coefficient);
    } else {
      collected.push_back(std::move(term));
    }
  }
  std::erase_if(collected, [](const Term& term) { return term.coefficient == 0; });
  if (!collected.empty()) terms_ = std::make_shared<std::vector<Term>>(std::move(collected));
}

Expr Expr::symbol(std::string name, int slot, Range range) { return from_symbol(std::move(name), slot, range); }
Expr Expr::unknown(std::string name, Range range) { return from_symbol(std::move(name), -1, range); }

const Atom* Expr::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms()[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

int Expr::size() const {
  int total = 0;
  for (const Term& term : terms()) {
    for (const AtomPointer& factor : term.factors) total += 1 + factor->left.size() + factor->right.size();
  }
  return total;
}

bool Expr::has_symbol(FunctionRef<bool(const Atom&)> test) const {
  for (const Term& term : terms()) {
    for (const AtomPointer& factor : term.factors) {
      const bool found = factor->kind == Atom::Kind::symbol
                             ? test(*factor)
                             : factor->left.has_symbol(test) || factor->right.has_symbol(test);
      if (found) return true;
    }
  }
  return false;
}

bool Expr::is_closed() const {
  return !has_symbol([](const Atom& symbol) { return symbol.slot < 0; });
}

int64_t Expr::evaluate(std::span<const int64_t> slots) const {
  int64_t total = constant_;
  for (const Term& term : terms()) {
    int64_t value = term.coefficient;
    for (const AtomPointer& factor : term.factors) value = checked_multiply(value, evaluate_atom(*factor, slots));
    total = checked_add(total, value);
  }
  return total;
}

std::strong_ordering compare(const Atom& a, const Atom& b) {
  if (&a == &b) return std::strong_ordering::equal;
  if (a.kind != b.kind) return a.kind <=> b.kind;
  if (a.kind == Atom::Kind::symbol) return a.slot != b.slot ? a.slot <=> b.slot : a.name <=> b.name;
  const auto left = compare(a.left, b.left);
  return std::is_eq(left) ? compare(a.right, b.right) : left;
}

std::strong_ordering compare(const Expr& a, const Expr& b) {
  if (a.terms().size() != b.terms().size()) return b.terms().size() <=> a.terms().size();
  for (size_t k = 0; k < a.terms().size(); ++k) {
    const Term& x = a.terms()[k];
    const Term& y = b.terms()[k];
    if (const auto order = compare_factors(x.factors, y.factors); std::is_neq(order)) return order;
    if (x.coefficient != y.coefficient) return x.coefficient <=> y.coefficient;
  }
  return a.constant_ <=> b.constant_;
}

Expr operator+(const Expr& a, const Expr& b) {
  const int64_t constant = checked_add(a.constant(), b.constant());
  if (a.is_constant() && b.is_constant()) return constant;
  if (a.terms().size() + b.terms().size() > 2 * most_terms) throw TooComplex();
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {std::move(terms), constant};
}

Expr operator-(const Expr& a, const Expr& b) { return a + b * -1; }

Expr operator*(const Expr& a, const Expr& b) {
  if (a.is_constant() && b.is_constant()) return checked_multiply(a.constant(), b.constant());
  if (a == 1) return b;
  if (b == 1) return a;
  const std::vector<Term> left = all_terms(a);
  const std::vector<Term> right = all_terms(b);
  if (left.size() * right.size() > most_terms) throw TooComplex();
  std::vector<Term> terms;
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term& term = terms.emplace_back(Term{checked_multiply(x.coefficient, y.coefficient), {}});
      std::merge(x.factors.begin(), x.factors.end(), y.factors.begin(), y.factors.end(),
                 std::back_inserter(term.factors), precedes);
    }
  }
  return {std::move(terms), 0};
}

Expr product(std::span<const Expr> factors) {
  Expr total = 1;
  for (const Expr& factor : factors) total = total * factor;
  return total;
}

std::optional<Expr> divide_exactly(const Expr& a, const Expr& b) {
  if (b == 0) return std::nullopt;
  if (b == -1) return a * -1;
  if (a.is_constant() && b.is_constant()) {
    return a.constant() % b.constant() == 0 ? std::optional<Expr>(a.constant() / b.constant()) : std::nullopt;
  }
  // Long division, which must cancel the leading term at every step.
  const Term divisor = all_terms(b).front();
  Expr quotient;
  for (Expr rest = a; rest != 0;) {
    const Term leading = all_terms(rest).front();
    const std::optional<Expr> ratio = divide_exactly(leading.coefficient, divisor.coefficient);
    if (!ratio || !std::includes(leading.factors.begin(), leading.factors.end(), divisor.factors.begin(),
                                 divisor.factors.end(), precedes)) {
      return std::nullopt;
    }
    Term step{ratio->constant(), {}};
    std::set_difference(leading.factors.begin(), leading.factors.end(), divisor.factors.begin(), divisor.factors.end(),
                        std::back_inserter(step.factors), precedes);
    const Expr part({std::move(step)}, 0);
    quotient = quotient + part;
    rest = rest - part * b;
  }
  return quotient;
}

}  // namespace serrate::symbolic
