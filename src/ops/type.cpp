#include "ops/type.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/copy.h"

namespace serrate::ops {

std::string Type::text() const { return fmt::format("{}{}", traits(dtype).short_name, lengths_text(shape)); }

Constant Constant::empty(DType dtype, Dims shape) {
  Constant constant{dtype, std::move(shape), nullptr};
  constant.data = allocate(constant.bytes());
  return constant;
}

Constant Constant::scalar(DType dtype, double value) {
  Constant constant = empty(dtype, {});
  kernels::copy(constant.block(), contiguous(&value, DType::float64, {}));
  return constant;
}

Constant Constant::integers(std::span<const int64_t> values) {
  Constant constant = empty(DType::int64, {static_cast<int64_t>(values.size())});
  std::copy(values.begin(), values.end(), constant.block().as<int64_t>());
  return constant;
}

int64_t Constant::bytes() const { return checked_multiply(element_count(shape), itemsize(dtype)); }

std::optional<Lengths> Operand::integers() const {
  if (contents) return contents;
  const std::optional<Dims> numbers = known_integers();
  return numbers ? std::optional(to_lengths(*numbers)) : std::nullopt;
}

std::optional<Dims> Operand::known_integers() const {
  if (data == nullptr || is_float(dtype)) return std::nullopt;
  const int64_t length = count().constant();
  // Enough for two numbers on every axis.
  if (length > int64_t{2} * max_rank) return std::nullopt;
  return read_integers(contiguous(data, dtype, Dims{length}));
}

std::optional<double> Operand::scalar() const {
  if (data == nullptr || count() != 1) return std::nullopt;
  double value = 0;
  kernels::copy(contiguous(&value, DType::float64, {}), contiguous(data, dtype, {}));
  return value;
}

Lengths to_lengths(std::span<const int64_t> numbers) { return {numbers.begin(), numbers.end()}; }

std::optional<Dims> to_numbers(std::span<const Expr> lengths) {
  Dims numbers(lengths.size());
  for (size_t axis = 0; axis < lengths.size(); ++axis) {
    if (!lengths[axis].is_constant()) return std::nullopt;
    numbers[axis] = lengths[axis].constant();
  }
  return numbers;
}

bool all_closed(std::span<const Expr> lengths) {
  return std::all_of(lengths.begin(), lengths.end(), [](const Expr& length) { return length.is_closed(); });
}

std::string lengths_text(std::span<const Expr> lengths) {
  std::string text = "[";
  for (const Expr& length : lengths) text += (text.size() > 1 ? ", " : "") + length.text();
  return text + "]";
}

Dims read_integers(const Strided& block) {
  const auto count = static_cast<size_t>(element_count(block.shape));
  if (block.dtype == DType::int64) return Dims(std::span(block.as<const int64_t>(), count));
  Dims numbers(count);
  kernels::copy(contiguous(numbers.data(), DType::int64, block.shape), block);
  return numbers;
}

void copy(const Strided& out, const Strided& in) {
  // A short run without gaps is copied in less time than a general loop takes to set up.
  constexpr int64_t short_run = 1 << 13;
  bool is_run = out.dtype == in.dtype && out.shape == in.shape;
  int64_t count = 1;
  for (size_t axis = out.shape.size(); is_run && axis-- > 0;) {
    const int64_t length = out.shape[axis];
    is_run = length <= short_run && count * length <= short_run &&
             (length == 1 || (out.strides[axis] == count && in.strides[axis] == count));
    if (is_run) count *= length;
  }
  if (!is_run) return kernels::copy(out, in);
  std::copy_n(in.data, count * itemsize(in.dtype), out.data);
}

}  // namespace serrate::ops
