// Tensors made from a few numbers.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/indexing/patterns.h"
#include "maths/operands.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"

namespace serrate {
namespace {

Tensor filled(tensor::Layout layout, const Operand& fill, DType dtype) {
  const Tensor values = maths::as_tensor(fill, dtype);
  const tensor::Layout source = stretched(tensor::layout_of(values), layout.structure);
  Tensor result = allocate_tensor(dtype, std::move(layout));
  if (values.ndim() == 0) {
    tensor::fill_contiguous(result, *tensor::contiguous_start(values), values.dtype());
  } else {
    copy_elements(source.structure, tensor::elements_of(result),
                  {tensor::Access::data(values).get(), values.dtype(), source.offset});
  }
  tensor::note_write(result, {}, source, false);
  return result;
}

template <class T>
Tensor progression(T start, T step, int64_t count, DType dtype) {
  const Dims shape = {count};
  const Tensor result = allocate_tensor(dtype_of<T>(), contiguous_layout(tensor::Structure(shape)));
  kernels::fill_range(contiguous(tensor::Access::data(result).get(), dtype_of<T>(), shape),
                      contiguous(&start, dtype_of<T>(), {}), contiguous(&step, dtype_of<T>(), {}));
  return dtype == result.dtype() ? result : result.astype(dtype);
}

template <class T>
T number(const Operand& x) {
  return maths::as_tensor(x, dtype_of<T>()).template item<T>();
}

}  // namespace

Tensor full(const std::vector<int64_t>& shape, const Operand& fill, std::optional<DType> dtype) {
  return filled(contiguous_layout(tensor::Structure(shape)), fill, dtype.value_or(maths::own_type(fill)));
}

Tensor full_like(const Tensor& x, const Operand& fill, std::optional<DType> dtype) {
  const tensor::Layout& layout = tensor::layout_of(x);
  return filled(contiguous_layout(layout.structure, layout.metadata), fill, dtype.value_or(x.dtype()));
}

Tensor zeros(const std::vector<int64_t>& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const std::vector<int64_t>& shape, DType dtype) { return full(shape, 1, dtype); }

Tensor eye(int64_t rows, std::optional<int64_t> columns, int64_t diagonal, DType dtype) {
  Tensor result = ones({rows, columns.value_or(rows)}, dtype);
  const Dims shape = {1, rows, columns.value_or(rows)};
  for (const bool upper : {true, false}) {
    kernels::keep_triangle(contiguous(tensor::Access::data(result).get(), dtype, shape), diagonal, upper);
  }
  return result;
}

Tensor arange(const Operand& start, const Operand& stop, const Operand& step, std::optional<DType> dtype) {
  if (number<double>(step) == 0) fail(ErrorKind::value, "the step cannot be 0");
  if (!is_float(maths::own_type(start)) && !is_float(maths::own_type(stop)) && !is_float(maths::own_type(step))) {
    const auto stride = number<int64_t>(step);
    const int64_t direction = stride > 0 ? 1 : -1;
    const int64_t distance = checked_add(checked_multiply(number<int64_t>(stop), direction),
                                         checked_multiply(number<int64_t>(start), -direction));
    const int64_t count = distance > 0 ? (distance - 1) / stride * direction + 1 : 0;
    return progression(number<int64_t>(start), stride, count, dtype.value_or(DType::int64));
  }
  const auto first = number<double>(start);
  const double count = std::ceil((number<double>(stop) - first) / number<double>(step));
  if (!(count < 0x1p62))
    fail(ErrorKind::value, "cannot count from {} to {} by {}", first, number<double>(stop), number<double>(step));
  // NumPy steps by the distance between its first two elements.
  return progression(first, (first + number<double>(step)) - first, static_cast<int64_t>(std::max(count, 0.0)),
                     dtype.value_or(DType::float64));
}

Tensor linspace(double start, double stop, int64_t count, const LinspaceOptions& options) {
  if (count < 0) fail(ErrorKind::value, "expected 0 or more points, got {}", count);
  const auto intervals = static_cast<double>(std::max<int64_t>(options.endpoint ? count - 1 : count, 1));
  Tensor points = progression(start, (stop - start) / intervals, count, DType::float64);
  if (options.endpoint && count > 1) points.assign({-1}, asarray(stop));
  if (is_integer(options.dtype)) points = floor(points);
  return options.dtype == points.dtype() ? points : points.astype(options.dtype);
}

}  // namespace serrate
