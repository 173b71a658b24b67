#include "tensor/layout/row_budget.h"

#include "base/fail.h"

namespace serrate::tensor {
namespace {

/// Finding a length in nested lists reads one table for each level. Axes that share parents can multiply that.
constexpr int64_t heaviest_length = 512;
/// Small enough that a stride still fits 64 bits when it is counted in bytes.
constexpr int64_t most_positions = INT64_MAX / sizeof(double);

/// Whether the product of the longest lengths, leaving out zeros, is small enough. That is far cheaper than counting.
bool surely_fits(const Structure& structure) {
  int64_t room = most_positions;
  for (const Axis& axis : structure) {
    int64_t longest = std::max<int64_t>(axis.length.constant(), 1);
    for (const auto& term : axis.length.terms()) {
      for (const int64_t length : term->table.span()) longest = std::max(longest, length);
    }
    room /= longest;
  }
  return room > 0;
}

}  // namespace

/// Counts positions as if each empty row had one. The true count would not bound the size of a table over only some of
/// the axes: shape (0, n) has no positions, but a table over its second axis has n.
class RowBudget::Counter {
 public:
  Counter(RowBudget& budget, const Structure& structure, AxisSet closed)
      : budget_(budget), structure_(structure), parents_(structure.parents(closed)) {
    for (const int number : structure.numbers(closed)) {
      const Axis& axis = structure[number];
      if (axis.length.weight() > heaviest_length) {
        fail(ErrorKind::value, "expected lengths that at most {} lookups find, and that of axis {} takes {}",
             heaviest_length, number, axis.length.weight());
      }
      levels_.push_back({&axis, structure.parents(only(axis.id))});
    }
  }

  /// `empty` has the earlier axes without a position here.
  int64_t count(size_t level = 0, AxisSet empty = 0) {
    int64_t product = 1;
    for (; level < levels_.size(); ++level) {
      const auto [axis, parents] = levels_[level];
      const int64_t length = (parents & empty) != 0 ? 0 : axis->length.at(position_);
      if (length == 0) {
        empty |= only(axis->id);
      } else if (contains(parents_, axis->id)) {
        return checked_multiply(product, count_rows(level, length, empty));
      } else {
        product = checked_multiply(product, length);
      }
    }
    return product;
  }

 private:
  struct Level {
    const Axis* axis;
    AxisSet parents;
  };

  int64_t count_rows(size_t level, int64_t length, AxisSet empty) {
    budget_.pay(length, structure_);
    int64_t sum = 0;
    for (int64_t row = 0; row < length; ++row) {
      position_[levels_[level].axis->id] = row;
      sum = checked_add(sum, count(level + 1, empty));
    }
    return sum;
  }

  RowBudget& budget_;
  const Structure& structure_;
  AxisSet parents_;
  std::vector<Level> levels_;
  std::array<int64_t, max_rank> position_{};
};

void RowBudget::earn(int64_t numbers) {
  left_ += std::min(numbers, (INT64_MAX - left_) / rows_per_number) * rows_per_number;
}

void RowBudget::spend(const Structure& structure, AxisSet closed) {
  pay(Counter(*this, structure, closed).count(), structure);
}

void RowBudget::spend_on_offsets(const Structure& structure) {
  const std::vector<int> parents = structure.numbers(structure.parents(structure.ids()));
  if (!parents.empty()) spend(structure, structure.ids(0, parents.back() + 1));
  Counter all(*this, structure, structure.ids());
  if (!surely_fits(structure) && all.count() > most_positions) fail_overflow();
}

void RowBudget::pay(int64_t rows, const Structure& structure) {
  if (rows > left_) {
    fail(ErrorKind::value,
         "the shape {} has too many empty rows: expected at most {}, and {} more for each number that is stored",
         structure.text(), free_rows, rows_per_number);
  }
  left_ -= rows;
}

}  // namespace serrate::tensor
