#include "ops/operator.h"

#include <stdexcept>

#include "base/fail.h"
#include "kernels/reductions/lines.h"

namespace serrate::ops {

void Operator::check_inputs(const Inference& in) const {
  if (in.size() > most_inputs_) fail(ErrorKind::value, "expected at most {} inputs, got {}", most_inputs_, in.size());
  const size_t required = most_inputs_ == Registration::any_number ? std::max(in.size(), least_inputs_) : least_inputs_;
  for (size_t index = 0; index < required; ++index) {
    if (!in.has(index)) fail(ErrorKind::value, "input {} is missing", index);
  }
}

void Producer::evaluate(const Call& /*call*/) const { throw std::logic_error("a producer allocates its own results"); }

Strided around_axes(const Strided& block, size_t first, size_t last) {
  const std::span<const int64_t> shape = block.shape;
  const Dims merged = {element_count(shape.first(first)), element_count(shape.subspan(first, last + 1 - first)),
                       element_count(shape.subspan(last + 1))};
  return kernels::contiguous(block.data, block.dtype, merged);
}

kernels::Blocks lines_along(const Strided& block, size_t first, size_t last) {
  return kernels::middle_lines(around_axes(block, first, last));
}

std::vector<Rows> rows_before(size_t axis, const Inference& in, const Type& out, size_t inputs) {
  return {{Dims(inputs, static_cast<int64_t>(in[0].rank() - axis)), static_cast<int64_t>(out.rank() - axis)}};
}

}  // namespace serrate::ops
