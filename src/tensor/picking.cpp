#include "tensor/picking.h"

#include "base/fail.h"
#include "base/types.h"
#include "kernels/indexing/gather.h"
#include "kernels/indexing/mask.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/plain.h"
#include "tensor/samples.h"

namespace serrate::tensor {

std::optional<Tensor> compressed(const Tensor& x, const Tensor& mask, bool keeps_rows) {
  const auto& [structure, offset, metadata] = layout_of(x);
  if (mask.dtype() != DType::boolean || mask.ndim() != x.ndim() || x.ndim() == 0) return std::nullopt;
  const int row_axes = keeps_rows ? x.ndim() - 1 : 0;
  const AxisSet rows = structure.ids(0, row_axes);
  if (metadata.geometry() != nullptr || !is_subset(metadata.placed_axes(), rows) ||
      compare_lengths(structure, layout_of(mask).structure)) {
    return std::nullopt;
  }
  const Tensor flags = mask.is_contiguous() ? mask : mask.copy();
  const Tensor values = x.is_contiguous() ? x : x.copy();
  const std::span<const std::byte> bytes = std::as_bytes(flags.values<bool>());
  const Formula lengths = keeps_rows ? structure[row_axes].length : std::ssize(bytes);

  Structure kept = structure.leading(row_axes);
  kept.push_back(
      {structure[row_axes].id, kept.lookup(rows, kernels::count_true(bytes, structure.tabulate(rows, lengths)))});
  Tensor result = allocate_tensor(x.dtype(), packed(std::move(kept), metadata));
  kernels::compress(Access::data(result).get(), result.numel(), *contiguous_start(values), x.dtype(), bytes);
  return result;
}

std::optional<Tensor> taken(const Tensor& x, const Tensor& rows) {
  const std::optional<Plain> source = Plain::of(x);
  const std::optional<Plain> indices = is_signed_integer(rows.dtype()) ? Plain::of(rows) : std::nullopt;
  if (!source || !indices || x.ndim() == 0 || rows.ndim() == 0 || !source->is_packed() || !indices->is_packed()) {
    return std::nullopt;
  }
  Dims shape = indices->strided().shape;
  for (const Plain::Axis& axis : source->axes().subspan(1)) shape.push_back(axis.length);
  Bytes data = allocate(checked_multiply(element_count(shape), itemsize(x.dtype())));
  kernels::gather(kernels::contiguous(data.get(), x.dtype(), shape), source->strided(), indices->strided(), 0);
  return from_dense(std::move(data), x.dtype(), shape);
}

}  // namespace serrate::tensor
