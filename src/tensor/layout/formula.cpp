#include "tensor/layout/formula.h"

#include <algorithm>

#include "base/fail.h"

namespace serrate::tensor {
namespace {

bool read_the_same(const Term& a, const Term& b) {
  return a.table.values == b.table.values && a.divisor == b.divisor && a.index == b.index;
}

Formula with_factor(const Term& term, Formula factor) {
  return Formula::of({term.table, term.divisor, term.index, std::move(factor)});
}

}  // namespace

Table::Table(std::vector<int64_t> numbers) : size(static_cast<int64_t>(numbers.size())) {
  const auto owner = std::make_shared<const std::vector<int64_t>>(std::move(numbers));
  values = {owner, owner->data()};
}

Formula Formula::coordinate(AxisId axis) {
  Formula result;
  result.strides_.resize(axis + 1);
  result.strides_.back() = 1;
  return result;
}

Formula Formula::linear(int64_t constant, Dims strides) {
  Formula result(constant);
  result.strides_ = std::move(strides);
  result.trim();
  return result;
}

Formula Formula::lookup(Table table, Formula index) { return of({std::move(table), 0, std::move(index)}); }

Formula Formula::quotient(Formula index, int64_t divisor) {
  return divisor == 1 ? index : of({{}, divisor, std::move(index)});
}

Formula Formula::of(Term term) {
  Formula result;
  if (term.index.is_constant()) {
    result.add(term.factor, term.read(term.index.constant()));
  } else if (term.factor != 0) {
    term.axes = term.index.axes() | term.factor.axes();
    term.table_axes = term.index.axes() | term.factor.table_axes();
    term.weight = 1 + term.index.weight() + term.factor.weight();
    result.terms_.push_back(std::make_shared<const Term>(std::move(term)));
  }
  return result;
}

AxisSet Formula::axes() const {
  AxisSet found = 0;
  for (size_t axis = 0; axis < strides_.size(); ++axis) {
    if (strides_[axis] != 0) found |= only(static_cast<AxisId>(axis));
  }
  for (const auto& term : terms_) found |= term->axes;
  return found;
}

AxisSet Formula::table_axes() const {
  AxisSet found = 0;
  for (const auto& term : terms_) found |= term->table_axes;
  return found;
}

int64_t Formula::weight() const {
  int64_t sum = 0;
  for (const auto& term : terms_) sum += term->weight;
  return sum;
}

void Formula::trim() {
  while (!strides_.empty() && strides_.back() == 0) strides_.pop_back();
}

void Formula::add(const Formula& other, int64_t scale) {
  if (scale == 0) return;
  constant_ = checked_add(constant_, checked_multiply(other.constant_, scale));
  if (strides_.size() < other.strides_.size()) strides_.resize(other.strides_.size());
  for (size_t axis = 0; axis < other.strides_.size(); ++axis) {
    strides_[axis] = checked_add(strides_[axis], checked_multiply(other.strides_[axis], scale));
  }
  trim();
  for (const auto& term : other.terms_) add_term(term, scale);
}

void Formula::add_term(const std::shared_ptr<const Term>& term, int64_t scale) {
  const auto like = std::find_if(terms_.begin(), terms_.end(), [&](auto& own) { return read_the_same(*own, *term); });
  if (like == terms_.end() && scale == 1) return terms_.push_back(term);
  Formula factor;
  if (like != terms_.end()) {
    factor = (*like)->factor;
    terms_.erase(like);
  }
  factor.add(term->factor, scale);
  const Formula merged = with_factor(*term, std::move(factor));
  terms_.insert(terms_.end(), merged.terms_.begin(), merged.terms_.end());
}

Formula Formula::times(const Formula& length) const {
  if (!length.is_constant()) return with_factor(*length.terms_.at(0), *this);
  Formula result;
  result.add(*this, length.constant_);
  return result;
}

Formula Formula::stride(AxisId axis) const {
  Formula result(static_cast<size_t>(axis) < strides_.size() ? strides_[axis] : 0);
  for (const auto& term : terms_) {
    if (contains(term->axes, axis)) result.add(with_factor(*term, term->factor.stride(axis)));
  }
  return result;
}

Formula Formula::at_origin_of(AxisSet axes) const {
  Substitution origin;
  for (axes &= this->axes(); axes != 0; axes &= axes - 1) origin.replace(std::countr_zero(axes), 0);
  return origin(*this);
}

int64_t Formula::at(std::span<const int64_t> position) const {
  int64_t sum = constant_;
  const size_t shared_axes = std::min(position.size(), strides_.size());
  for (size_t axis = 0; axis < shared_axes; ++axis) sum += strides_[axis] * position[axis];
  for (const auto& term : terms_) {
    const int64_t factor = term->factor.is_constant() ? term->factor.constant_ : term->factor.at(position);
    sum += factor * term->read(term->index.at(position));
  }
  return sum;
}

void Formula::evaluate(const Positions& positions, Positions::Numbers& out) const {
  const int64_t count = positions.count;
  std::fill_n(out.begin(), count, constant_);
  for (size_t axis = 0; axis < strides_.size(); ++axis) {
    const int64_t stride = strides_[axis];
    const int64_t* coordinates = positions.coordinates[axis];
    if (stride == 0 || coordinates == nullptr) continue;
    for (int64_t i = 0; i < count; ++i) out[i] += stride * coordinates[i];
  }
  for (const auto& term : terms_) {
    Positions::Numbers indices;
    term->index.evaluate(positions, indices);
    if (term->divisor == 0 && term->factor.is_constant()) {
      const auto [factor, size] = std::pair(term->factor.constant_, static_cast<uint64_t>(term->table.size));
      const int64_t* values = term->table.values.get();
      for (int64_t i = 0; i < count; ++i)
        out[i] += static_cast<uint64_t>(indices[i]) < size ? factor * values[indices[i]] : 0;
      continue;
    }
    Positions::Numbers factors;
    term->factor.evaluate(positions, factors);
    for (int64_t i = 0; i < count; ++i) out[i] += factors[i] * term->read(indices[i]);
  }
}

bool operator==(const Formula& a, const Formula& b) {
  const auto equal = [](const auto& x, const auto& y) {
    return x == y || (read_the_same(*x, *y) && x->factor == y->factor);
  };
  return a.constant_ == b.constant_ && a.strides_ == b.strides_ &&
         std::equal(a.terms_.begin(), a.terms_.end(), b.terms_.begin(), b.terms_.end(), equal);
}

void Substitution::replace(AxisId axis, Formula formula) {
  if (formula == Formula::coordinate(axis)) return;
  replaced_ |= only(axis);
  replacements_.emplace_back(axis, std::move(formula));
}

Formula Substitution::operator()(const Formula& formula) const {
  if ((formula.axes() & replaced_) == 0) return formula;
  const Dims& strides = formula.strides_;
  Formula result(formula.constant_);
  result.strides_ = strides;
  for (const auto& [axis, replacement] : replacements_) {
    if (static_cast<size_t>(axis) < strides.size()) result.strides_[axis] = 0;
  }
  result.trim();
  for (const auto& [axis, replacement] : replacements_) {
    if (static_cast<size_t>(axis) < strides.size()) result.add(replacement, strides[axis]);
  }
  for (const auto& term : formula.terms_) {
    if ((term->axes & replaced_) == 0) {
      result.add_term(term, 1);
    } else {
      result.add(Formula::of({term->table, term->divisor, (*this)(term->index), (*this)(term->factor)}));
    }
  }
  return result;
}

AxisSet Substitution::image(AxisSet axes) const {
  AxisSet found = axes & ~replaced_;
  for (const auto& [axis, replacement] : replacements_) {
    if (contains(axes, axis)) found |= replacement.axes();
  }
  return found;
}

}  // namespace serrate::tensor
