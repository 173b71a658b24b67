#pragma once

// An axis can be marked as ragged although its lengths agree. These functions look at the lengths themselves, so that
// no result depends on the mark. They take time in proportion to the rows only if they meet a marked axis.

#include <optional>
#include <span>
#include <string_view>

#include "tensor/layout/structure.h"

namespace serrate::tensor {

/// Stands where no position gave a value.
inline constexpr int64_t unseen = INT64_MIN;

/// The values that a formula has on the axes `closed` of `source`, for each position of only the axes `fewer` of
/// `target`. There are none if they vary along the others.
std::optional<std::vector<int64_t>> tabulate_over_fewer(const Structure& source, AxisSet closed, const Formula& formula,
                                                        const Structure& target, AxisSet fewer);

/// The axes with these numbers, in this order. An axis loses the parents that no longer come before it.
/// Gives nothing if its length really varies along one of those.
std::optional<Structure> try_arrange(const Structure& structure, std::span<const int> numbers);
/// The same, or an `ErrorKind::value` that reads "cannot <action>: ..." and names the axes.
Structure arrange(const Structure& structure, std::span<const int> numbers, std::string_view action);

/// Whether `arranged`, which has some of the axes of `source`, lacks a parent that one of them had there.
bool has_shed_parents(const Structure& source, const Structure& arranged);

/// The one length of an axis, or of each. They throw as `arrange` does where lengths differ.
int64_t one_length(const Structure& structure, int number, std::string_view action);
Dims rectangular_shape(const Structure& structure, std::string_view action);

/// Keeps only the parents along which a length varies, and so only the marks where lengths differ.
Structure tighten(const Structure& structure);

/// Where two structures of one rank first disagree.
struct LengthMismatch {
  int number;
  int64_t first;
  int64_t second;
};
std::optional<LengthMismatch> compare_lengths(const Structure& first, const Structure& second);

/// The formula's value, if it is the same at every element. Without elements that is 0.
std::optional<int64_t> constant_value(const Structure& structure, const Formula& formula);

/// A formula without tables that agrees with this one at every element of a rectangular `shape`, if there is any.
std::optional<Formula> linear_form(const Structure& structure, std::span<const int64_t> shape, const Formula& formula);

}  // namespace serrate::tensor
