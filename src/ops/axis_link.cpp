#include "ops/axis_link.h"

#include <algorithm>

#include "ops/shape_rules/sliding.h"

namespace serrate::ops {

bool AxisQuery::is(int64_t other) const { return normalize_axis(other, rank()) == axis; }

std::optional<size_t> AxisQuery::index_in(const Dims& axes) const {
  const auto* found = std::find(axes.begin(), axes.end(), axis);
  return found != axes.end() ? std::optional<size_t>(found - axes.begin()) : std::nullopt;
}

AxisLink AxisQuery::sliced(int64_t start, int64_t step) const {
  return {axis, AxisMap{static_cast<double>(start), static_cast<double>(step)}};
}

AxisLink AxisQuery::right_aligned() const { return {axis + std::ssize(result().shape) - std::ssize(in[input].shape)}; }

AxisLink AxisQuery::reducing(const Dims& axes) const {
  if (index_in(axes)) return {.axis = AxisLink::reduced, .sees_all = true};
  if (result().rank() == rank()) return kept();
  return {axis - std::count_if(axes.begin(), axes.end(), [&](int64_t other) { return other < axis; })};
}

AxisLink sliding_link(const AxisQuery& query, std::span<const SlidingAxis> axes, bool is_transposed) {
  if (query.axis < 2) return query.kept();
  const SlidingAxis& axis = axes[query.axis - 2];
  const AxisMap map = tensor::kernel_map(axis.span.constant(), axis.stride, axis.before.constant(), 1);
  return {query.axis, is_transposed ? map.inverse() : map};
}

}  // namespace serrate::ops
