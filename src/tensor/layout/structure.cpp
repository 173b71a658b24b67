#include "tensor/layout/structure.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"

namespace serrate::tensor {
namespace {

using Visitor = FunctionRef<bool(const Positions&)>;

[[noreturn]] void fail_rank() { fail(ErrorKind::value, "expected at most {} axes, got more", max_rank); }

/// Extends each of `outer`, which are positions on `axes[0..level)`, through the remaining axes.
bool expand(std::span<const Axis* const> axes, size_t level, const Positions& outer, Visitor visit) {
  if (level == axes.size()) return visit(outer);
  Positions::Numbers lengths;
  axes[level]->length.evaluate(outer, lengths);

  const auto storage = std::make_unique_for_overwrite<Positions::Numbers[]>(level + 1);
  Positions inner;
  for (size_t k = 0; k <= level; ++k) inner.coordinates[axes[k]->id] = storage[k].data();
  for (int64_t row = 0; row < outer.count; ++row) {
    for (int64_t done = 0; done < lengths[row];) {
      const int64_t count = std::min(lengths[row] - done, Positions::capacity - inner.count);
      for (size_t k = 0; k < level; ++k) {
        std::fill_n(storage[k].data() + inner.count, count, outer.coordinates[axes[k]->id][row]);
      }
      std::iota(storage[level].data() + inner.count, storage[level].data() + inner.count + count, done);
      done += count;
      inner.count += count;
      if (inner.count < Positions::capacity) continue;
      if (!expand(axes, level + 1, inner, visit)) return false;
      inner.count = 0;
    }
  }
  return inner.count == 0 || expand(axes, level + 1, inner, visit);
}

/// The numbering of axes that are all regular.
Formula row_major(const Structure& structure, AxisSet axes) {
  Dims strides(std::bit_width(axes & structure.ids()));
  int64_t stride = 1;
  int64_t inner_length = 1;
  for (int number = structure.rank() - 1; number >= 0; --number) {
    const Axis& axis = structure[number];
    if (!contains(axes, axis.id)) continue;
    strides[axis.id] = stride = checked_multiply(stride, inner_length);
    inner_length = std::max<int64_t>(axis.length.constant(), 1);
  }
  return Formula::linear(0, std::move(strides));
}

}  // namespace

Structure::Structure(std::span<const int64_t> shape) {
  reserve(shape.size());
  for (const int64_t length : shape) {
    if (length < 0) fail(ErrorKind::value, "expected lengths of at least 0, got shape {}", shape_text(shape));
    push_back({rank(), length});
  }
  element_count(shape);
}

std::vector<Axis>& Structure::own_axes() {
  if (axes_.use_count() != 1) axes_ = std::make_shared<std::vector<Axis>>(begin(), end());
  return *axes_;
}

void Structure::push_back(Axis axis) {
  if (rank() == max_rank) fail_rank();
  ids_ |= only(axis.id);
  own_axes().push_back(std::move(axis));
}

std::vector<int> Structure::numbers(AxisSet axes) const {
  std::vector<int> found;
  found.reserve(std::popcount(axes & ids_));
  for (int number = 0; number < rank(); ++number) {
    if (contains(axes, (*this)[number].id)) found.push_back(number);
  }
  return found;
}

AxisSet Structure::ids(std::span<const int> numbers) const {
  AxisSet found = 0;
  for (const int number : numbers) found |= only((*this)[number].id);
  return found;
}

AxisSet Structure::ids(int begin, int end) const {
  AxisSet found = 0;
  for (int number = begin; number < end; ++number) found |= only((*this)[number].id);
  return found;
}

Structure Structure::leading(int count) const {
  Structure result;
  for (int number = 0; number < count; ++number) result.push_back((*this)[number]);
  return result;
}

AxisSet Structure::closure(AxisSet axes) const { return axes | parents(axes); }

AxisSet Structure::parents(AxisSet axes) const {
  AxisSet found = 0;
  for (int number = rank() - 1; number >= 0; --number) {
    const Axis& axis = (*this)[number];
    if (axis.is_ragged() && contains(axes | found, axis.id)) found |= axis.length.axes();
  }
  return found;
}

bool Structure::visit(AxisSet closed, Visitor visit) const {
  std::array<const Axis*, max_rank> chosen{};
  size_t count = 0;
  for (const Axis& axis : *this) {
    if (!contains(closed, axis.id)) continue;
    if (axis.length == 0) return true;
    chosen[count++] = &axis;
  }
  return expand(std::span(chosen.data(), count), 0, Positions{.count = 1}, visit);
}

void Structure::block_sizes(AxisSet inner, const Positions& positions, Positions::Numbers& out) const {
  std::fill_n(out.begin(), positions.count, 1);
  for (const Axis& axis : *this) {
    if (!contains(inner, axis.id)) continue;
    Positions::Numbers lengths;
    axis.length.evaluate(positions, lengths);
    for (int64_t i = 0; i < positions.count; ++i) out[i] = checked_multiply(out[i], lengths[i]);
  }
}

int64_t Structure::count(AxisSet closed) const {
  if (remembers(closed)) return remembered_->count;
  const AxisSet outer = parents(closed);
  if (outer == 0) {
    int64_t product = 1;
    for (const Axis& axis : *this) {
      if (contains(closed, axis.id)) product = checked_multiply(product, axis.length.constant());
    }
    return product;
  }
  int64_t sum = 0;
  visit(outer, [&](const Positions& positions) {
    Positions::Numbers sizes;
    block_sizes(closed & ~outer, positions, sizes);
    for (int64_t i = 0; i < positions.count; ++i) sum = checked_add(sum, sizes[i]);
    return true;
  });
  return sum;
}

std::vector<int64_t> Structure::counts_within(AxisSet closed, AxisSet inner) const {
  std::vector<int64_t> counts(count(closed));
  const Formula row = numbering(closed);
  const AxisSet outer = closed | parents(inner);
  visit(outer, [&](const Positions& positions) {
    Positions::Numbers rows;
    Positions::Numbers sizes;
    row.evaluate(positions, rows);
    block_sizes(inner & ~outer, positions, sizes);
    for (int64_t i = 0; i < positions.count; ++i) counts[rows[i]] = checked_add(counts[rows[i]], sizes[i]);
    return true;
  });
  return counts;
}

std::vector<int64_t> Structure::tabulate(AxisSet closed, const Formula& formula) const {
  std::vector<int64_t> values;
  values.reserve(count(closed));
  visit(closed, [&](const Positions& positions) {
    Positions::Numbers some;
    formula.evaluate(positions, some);
    values.insert(values.end(), some.begin(), some.begin() + positions.count);
    return true;
  });
  return values;
}

Formula Structure::numbering(AxisSet closed) const {
  return remembers(closed) ? remembered_->formula : number(closed).formula;
}

bool Structure::is_numbering(const Formula& formula) const {
  if (remembers(ids_)) return formula == remembered_->formula;
  if (!formula.is_linear() || formula.constant() != 0) return false;
  int64_t expected = 1;
  for (int number = rank() - 1; number >= 0; --number) {
    const Axis* axis = &(*this)[number];
    const int64_t stride = axis->id < std::ssize(formula.strides()) ? formula.strides()[axis->id] : 0;
    if (axis->is_ragged() || stride != expected) return false;
    expected = checked_multiply(expected, axis->length.constant());
  }
  return true;
}

void Structure::remember_numbering() {
  if (!remembers(ids_) && !is_regular()) remembered_ = std::make_shared<const Numbering>(number(ids_));
}

void Structure::remember_numbering(Formula numbering, int64_t count) {
  remembered_ = std::make_shared<const Numbering>(Numbering{ids_, std::move(numbering), count});
}

/// The count is known only where some axis is ragged.
Structure::Numbering Structure::number(AxisSet closed) const {
  // The axes after the last parent form a rectangular block at each position of those up to it.
  AxisSet outer = 0;
  AxisSet parents_left = parents(closed);
  if (parents_left == 0) return {closed, row_major(*this, closed)};
  Formula within_block;
  for (const Axis& axis : *this) {
    if (!contains(closed, axis.id)) continue;
    if (parents_left != 0) {
      outer |= only(axis.id);
      parents_left &= ~only(axis.id);
    } else {
      // A length of 0 must not erase the earlier axes from the formula, since it says what the parents are.
      within_block = within_block.times(axis.length == 0 ? 1 : axis.length) + Formula::coordinate(axis.id);
    }
  }

  std::vector<int64_t> starts;
  starts.reserve(count(outer));
  int64_t start = 0;
  visit(outer, [&](const Positions& positions) {
    Positions::Numbers sizes;
    block_sizes(closed & ~outer, positions, sizes);
    for (int64_t i = 0; i < positions.count; ++i) {
      starts.push_back(start);
      start = checked_add(start, sizes[i]);
    }
    return true;
  });
  return {closed, lookup(outer, std::move(starts)) + within_block, start};
}

Formula Structure::lookup(AxisSet closed, std::vector<int64_t> values) const {
  return Formula::lookup(Table(std::move(values)), numbering(closed));
}

std::string Structure::text() const {
  std::string text = "(";
  for (const Axis& axis : *this) {
    if (text.size() > 1) text += ", ";
    text += axis.is_ragged() ? "None" : std::to_string(axis.length.constant());
  }
  return text + (rank() == 1 ? ",)" : ")");
}

AxisId take_free_id(AxisSet& taken) {
  const AxisId id = std::countr_one(taken);
  if (id == max_rank) fail_rank();
  taken |= only(id);
  return id;
}

Substitution renaming(const Structure& from, const Structure& to) {
  Substitution result;
  for (int number = 0; number < std::min(from.rank(), to.rank()); ++number) {
    if (from[number].id != to[number].id) result.replace(from[number].id, Formula::coordinate(to[number].id));
  }
  return result;
}

Formula retabulate(const Structure& structure, const Formula& formula) {
  const AxisSet outer = structure.closure(formula.table_axes());
  const Formula row = structure.numbering(outer);
  const auto as_table = [&](const Formula& part) {
    return part.is_constant() ? part : Formula::lookup(Table(structure.tabulate(outer, part)), row);
  };
  Formula result = as_table(formula.at_origin_of(~outer));
  for (const Axis& axis : structure) {
    if (!contains(outer, axis.id)) result.add(Formula::coordinate(axis.id).times(as_table(formula.stride(axis.id))));
  }
  return result;
}

std::string row_text(const Structure& structure, AxisSet closed, int64_t row) {
  Dims position;
  for (const int number : structure.numbers(closed)) {
    position.push_back(structure.tabulate(closed, Formula::coordinate(structure[number].id)).at(row));
  }
  if (position.empty()) return {};
  return " in row " + (position.size() == 1 ? std::to_string(position[0]) : shape_text(position));
}

std::string numbers_text(std::span<const int> numbers) {
  return shape_text(std::vector<int64_t>(numbers.begin(), numbers.end()));
}

}  // namespace serrate::tensor
