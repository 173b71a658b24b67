#include "tensor/layout/by_value.h"

#include <algorithm>

#include "base/fail.h"

namespace serrate::tensor {
namespace {

/// The length of an axis of `source` as a table over only the parents `kept`, which `target` already has.
std::optional<Formula> length_over(const Structure& source, const Axis& axis, const Structure& target, AxisSet kept) {
  std::optional<std::vector<int64_t>> found =
      tabulate_over_fewer(source, source.parents(only(axis.id)), axis.length, target, kept);
  if (!found) return std::nullopt;
  std::vector<int64_t>& table = *found;

  // Under an empty parent this length is unknown. If all other rows agree, taking theirs keeps the axis uniform.
  const int64_t longest = table.empty() ? 0 : std::max<int64_t>(*std::max_element(table.begin(), table.end()), 0);
  const bool uniform = std::all_of(table.begin(), table.end(), [&](int64_t n) { return n == unseen || n == longest; });
  std::replace(table.begin(), table.end(), unseen, uniform ? longest : 0);
  return target.lookup(kept, std::move(table));
}

/// Adds axes to `result`, and stops before one that cannot shed its parents.
void arrange_into(Structure& result, const Structure& structure, std::span<const int> numbers) {
  result.reserve(numbers.size());
  for (const int number : numbers) {
    const Axis& axis = structure[number];
    const AxisSet parents = axis.is_ragged() ? structure.parents(only(axis.id)) : 0;
    if (is_subset(parents, result.ids())) {
      result.push_back(axis);
    } else if (auto length = length_over(structure, axis, result, parents & result.ids())) {
      result.push_back({axis.id, std::move(*length)});
    } else {
      return;
    }
  }
}

Formula tight_length(const Structure& structure, const Axis& axis, const Structure& earlier) {
  if (!axis.is_ragged()) return axis.length;
  if (auto length = length_over(structure, axis, earlier, 0)) return *length;
  Formula length = axis.length;
  AxisSet kept = structure.parents(only(axis.id));
  for (int number = earlier.rank() - 1; number >= 0; --number) {
    const AxisSet fewer = kept & ~only(earlier[number].id);
    if (fewer == kept || fewer == 0 || earlier.closure(fewer) != fewer) continue;
    if (auto shorter = length_over(structure, axis, earlier, fewer)) {
      length = std::move(*shorter);
      kept = fewer;
    }
  }
  return length;
}

}  // namespace

std::optional<std::vector<int64_t>> tabulate_over_fewer(const Structure& source, AxisSet closed, const Formula& formula,
                                                        const Structure& target, AxisSet fewer) {
  const Formula place = target.numbering(fewer);
  std::vector<int64_t> table(target.count(fewer), unseen);
  const bool agrees = source.visit(closed, [&](const Positions& positions) {
    Positions::Numbers places;
    Positions::Numbers values;
    place.evaluate(positions, places);
    formula.evaluate(positions, values);
    for (int64_t i = 0; i < positions.count; ++i) {
      int64_t& value = table.at(places[i]);
      if (value != unseen && value != values[i]) return false;
      value = values[i];
    }
    return true;
  });
  return agrees ? std::optional(std::move(table)) : std::nullopt;
}

std::optional<Structure> try_arrange(const Structure& structure, std::span<const int> numbers) {
  Structure result;
  arrange_into(result, structure, numbers);
  if (static_cast<size_t>(result.rank()) < numbers.size()) return std::nullopt;
  return result;
}

Structure arrange(const Structure& structure, std::span<const int> numbers, std::string_view action) {
  Structure result;
  arrange_into(result, structure, numbers);
  if (static_cast<size_t>(result.rank()) == numbers.size()) return result;
  const int stuck = numbers[result.rank()];
  const std::vector<int> parents = structure.numbers(structure.parents(only(structure[stuck].id)) & ~result.ids());
  fail(ErrorKind::value, "cannot {}: in shape {}, the length of axis {} varies along {}", action, structure.text(),
       stuck, parents.size() == 1 ? fmt::format("axis {}", parents[0]) : "axes " + numbers_text(parents));
}

bool has_shed_parents(const Structure& source, const Structure& arranged) {
  return std::any_of(source.begin(), source.end(), [&](const Axis& axis) {
    if (!axis.is_ragged() || !contains(arranged.ids(), axis.id)) return false;
    return source.parents(only(axis.id)) != arranged.parents(only(axis.id));
  });
}

int64_t one_length(const Structure& structure, int number, std::string_view action) {
  if (!structure[number].is_ragged()) return structure[number].length.constant();
  return arrange(structure, std::span(&number, 1), action)[0].length.constant();
}

Dims rectangular_shape(const Structure& structure, std::string_view action) {
  Dims shape(structure.rank());
  for (int number = 0; number < structure.rank(); ++number) shape[number] = one_length(structure, number, action);
  return shape;
}

Structure tighten(const Structure& structure) {
  Structure result;
  for (const Axis& axis : structure) result.push_back({axis.id, tight_length(structure, axis, result)});
  return result;
}

std::optional<LengthMismatch> compare_lengths(const Structure& first, const Structure& second) {
  const Substitution rename = renaming(second, first);
  std::optional<LengthMismatch> mismatch;
  for (int number = 0; number < first.rank() && !mismatch; ++number) {
    const Formula& one = first[number].length;
    const Formula other = rename(second[number].length);
    if (one == other) continue;
    first.visit(first.closure(one.axes() | other.axes()), [&](const Positions& positions) {
      Positions::Numbers ones;
      Positions::Numbers others;
      one.evaluate(positions, ones);
      other.evaluate(positions, others);
      for (int64_t i = 0; i < positions.count && !mismatch; ++i) {
        if (ones[i] != others[i]) mismatch = {number, ones[i], others[i]};
      }
      return !mismatch;
    });
  }
  return mismatch;
}

std::optional<int64_t> constant_value(const Structure& structure, const Formula& formula) {
  if (formula.is_constant()) return formula.constant();
  const AxisSet outer = structure.closure(formula.table_axes()) | structure.parents(structure.ids());
  std::vector<std::pair<const Axis*, Formula>> strides;
  for (const Axis& axis : structure) {
    if (contains(formula.axes() & ~outer, axis.id)) strides.emplace_back(&axis, formula.stride(axis.id));
  }
  std::optional<int64_t> value;
  const bool constant = structure.visit(outer, [&](const Positions& positions) {
    Positions::Numbers sizes;
    Positions::Numbers numbers;
    Positions::Numbers lengths;
    structure.block_sizes(~outer, positions, sizes);
    formula.evaluate(positions, numbers);
    for (int64_t i = 0; i < positions.count; ++i) {
      if (sizes[i] == 0) continue;
      if (value.value_or(numbers[i]) != numbers[i]) return false;
      value = numbers[i];
    }
    for (const auto& [axis, stride] : strides) {
      stride.evaluate(positions, numbers);
      axis->length.evaluate(positions, lengths);
      for (int64_t i = 0; i < positions.count; ++i) {
        if (sizes[i] > 0 && lengths[i] > 1 && numbers[i] != 0) return false;
      }
    }
    return true;
  });
  return constant ? std::optional(value.value_or(0)) : std::nullopt;
}

std::optional<Formula> linear_form(const Structure& structure, std::span<const int64_t> shape, const Formula& formula) {
  if (formula.is_linear()) return formula;
  if (element_count(shape) == 0) return Formula();
  const int64_t origin = formula.at({});
  Formula candidate = origin;
  for (int number = 0; number < structure.rank(); ++number) {
    const Formula step = Formula::coordinate(structure[number].id);
    if (shape[number] > 1) candidate.add(step, formula.at(step.strides()) - origin);
  }
  if (constant_value(structure, formula - candidate) != 0) return std::nullopt;
  return candidate;
}

}  // namespace serrate::tensor
