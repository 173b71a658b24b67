#include "ops/operator.h"

#include <algorithm>
#include <stdexcept>

#include "base/fail.h"
#include "base/types.h"
#include "ops/axis_link.h"

namespace serrate::ops {

void Operator::check_inputs(const Inference& in) const {
  if (in.size() > most_inputs_) fail(ErrorKind::value, "expected at most {} inputs, got {}", most_inputs_, in.size());
  const size_t required = most_inputs_ == Registration::any_number ? std::max(in.size(), least_inputs_) : least_inputs_;
  for (size_t index = 0; index < required; ++index) {
    if (!in.has(index)) fail(ErrorKind::value, "input {} is missing", index);
  }
}

std::optional<AxisLink> Operator::link(const AxisQuery& query) const { return Operator::link_operand(query); }

std::optional<AxisLink> Operator::link_operand(const AxisQuery& query) const {
  for (const Rows& way : rows(query.in, query.results[0])) {
    if (query.input >= way.inputs.size() || way.inputs[query.input] == Rows::whole) continue;
    const int64_t row_axes = static_cast<int64_t>(query.rank()) - way.inputs[query.input];
    const int64_t linked = query.axis - row_axes + std::ssize(query.result().shape) - way.outputs;
    if (query.axis < row_axes && linked >= 0) return AxisLink{linked};
  }
  return std::nullopt;
}

double Operator::cost(const Inference& in, const Types& out) const {
  const auto bytes_of = [](const Type& type) { return extent(type) * static_cast<double>(itemsize(type.dtype)); };
  double bytes = 0;
  for (const Type& type : out) bytes += bytes_of(type);
  for (size_t index = 0; index < in.size(); ++index) {
    if (in.has(index) && !moves(index)) bytes += bytes_of(in[index]);
  }
  return bytes;
}

double Operator::quadratic_cost(const Inference& in, const Types& out) const {
  const double bytes = Operator::cost(in, out);
  return bytes + bytes * bytes / 16;
}

void Producer::evaluate(const Call& /*call*/) const { throw std::logic_error("a producer allocates its own results"); }

Strided around_axes(const Strided& block, size_t first, size_t last) {
  const std::span<const int64_t> shape = block.shape;
  const Dims merged = {element_count(shape.first(first)), element_count(shape.subspan(first, last + 1 - first)),
                       element_count(shape.subspan(last + 1))};
  return contiguous(block.data, block.dtype, merged);
}

double extent(const Type& type) {
  double count = 1;
  for (const Expr& length : type.shape) count *= std::max(static_cast<double>(length.known().value_or(1)), 1.0);
  return count;
}

std::vector<Rows> rows_before(size_t axis, const Inference& in, const Type& out, size_t inputs) {
  return {{Dims(inputs, static_cast<int64_t>(in[0].rank() - axis)), static_cast<int64_t>(out.rank() - axis)}};
}

}  // namespace serrate::ops
