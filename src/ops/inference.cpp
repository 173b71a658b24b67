#include "ops/inference.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"

namespace serrate::ops {

Expr Inference::unknown() const {
  if (findings_ == nullptr) fail(ErrorKind::value, "cannot tell the shape of the result");
  return Expr::unknown(fmt::format("_{}", findings_->unknowns++));
}

Lengths Inference::unknown_shape(size_t rank) const {
  Lengths shape;
  while (shape.size() < rank) shape.push_back(unknown());
  return shape;
}

Lengths Inference::resolve(const Lengths& lengths) const {
  if (findings_ != nullptr) return lengths;
  Lengths values;
  values.reserve(lengths.size());
  for (const Expr& length : lengths) values.emplace_back(length.evaluate(symbols_));
  return values;
}

Expr Inference::same(const Expr& a, const Expr& b, std::string_view what) const {
  if (a == b) return a;
  if (a.is_constant() && b.is_constant()) {
    fail(ErrorKind::value, "{} must be equal, got {} and {}", what, a.text(), b.text());
  }
  findings_->meetings.emplace_back(a, b);
  const auto cost = [](const Expr& length) { return std::pair(!length.is_closed(), length.size()); };
  return cost(b) < cost(a) ? b : a;
}

Lengths Inference::broadcast(std::span<const Expr> a, std::span<const Expr> b) const {
  const std::span<const Expr> longer = a.size() >= b.size() ? a : b;
  const std::span<const Expr> shorter = a.size() >= b.size() ? b : a;
  Lengths shape(longer.begin(), longer.end());
  for (size_t axis = 0; axis < shorter.size(); ++axis) {
    Expr& length = shape[longer.size() - shorter.size() + axis];
    const Expr& other = shorter[axis];
    if (length == other || other == 1) continue;
    if (length != 1) {
      if (length.is_constant() && other.is_constant()) {
        fail(ErrorKind::value, "shapes {} and {} do not broadcast", lengths_text(a), lengths_text(b));
      }
      findings_->meetings.emplace_back(length, other);
    }
    length = symbolic::broadcast(length, other);
  }
  return shape;
}

DType Inference::common_dtype(size_t first, size_t last) const {
  const DType dtype = inputs_[first]->dtype;
  for (size_t index = first + 1; index <= last; ++index) {
    if (inputs_[index]->dtype != dtype) {
      fail(ErrorKind::type, "expected inputs of one type, got {} and {}", name(dtype), name(inputs_[index]->dtype));
    }
  }
  return dtype;
}

void Inference::expect(size_t index, bool holds, std::string_view what) const {
  if (!holds) fail(ErrorKind::type, "expected {} as input {}, got {}", what, index, inputs_[index]->text());
}

void Inference::expect_floats(size_t index) const { expect(index, is_float(inputs_[index]->dtype), "floats"); }
void Inference::expect_numbers(size_t index) const {
  expect(index, inputs_[index]->dtype != DType::boolean, "numbers");
}
void Inference::expect_integers(size_t index) const { expect(index, is_integer(inputs_[index]->dtype), "integers"); }
void Inference::expect_bools(size_t index) const { expect(index, inputs_[index]->dtype == DType::boolean, "bools"); }

void Inference::expect_rank(size_t index, size_t least, size_t most) const {
  const size_t rank = inputs_[index]->rank();
  if (rank < least) expect(index, false, fmt::format("at least {} axes", least));
  if (rank > most) expect(index, false, fmt::format("at most {} axes", most));
}

size_t Inference::list_size(size_t index) const {
  expect_integers(index);
  expect_rank(index, 0, 1);
  const std::optional<int64_t> count = inputs_[index]->count().known();
  expect(index, count && *count <= max_rank, "a list of fixed length with at most one entry for each axis");
  return static_cast<size_t>(*count);
}

std::optional<Dims> Inference::axes(size_t index, size_t rank) const {
  if (list_size(index) == 0) return Dims();
  const std::optional<Dims> listed = inputs_[index]->known_integers();
  return listed ? std::optional(checked_axes(*listed, rank)) : std::nullopt;
}

Dims checked_axes(Dims axes, size_t rank) {
  if (axes.size() > max_rank) fail(ErrorKind::value, "{} axes are listed; the most is {}", axes.size(), max_rank);
  for (int64_t& axis : axes) {
    axis = normalize_axis(axis, rank);
    if (std::find(axes.begin(), &axis, axis) != &axis) fail(ErrorKind::value, "axis {} is given twice", axis);
  }
  return axes;
}

bool contains(const Dims& axes, size_t axis) {
  return std::find(axes.begin(), axes.end(), static_cast<int64_t>(axis)) != axes.end();
}

}  // namespace serrate::ops
