#include "tensor/picking.h"

#include <atomic>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/indexing/gather.h"
#include "kernels/indexing/mask.h"
#include "kernels/indexing/scatter.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/plain.h"
#include "tensor/samples.h"

namespace serrate::tensor {
namespace {

/// Points that are worth a thread.
constexpr int64_t grain = 1 << 13;

/// The indices as int64, if all are dense arrays of signed integers with one shape.
std::optional<std::vector<DenseValues>> point_coordinates(std::span<const Index> indices) {
  const auto is_usable = [&](const Index& index) {
    const auto* array = index.get<Tensor>();
    return array != nullptr && is_signed_integer(array->dtype()) && array->ndim() > 0 &&
           layout_of(*array).structure.is_regular() && array->shape() == indices[0].get<Tensor>()->shape();
  };
  if (indices.empty() || !std::all_of(indices.begin(), indices.end(), is_usable)) return std::nullopt;
  if (indices[0].get<Tensor>()->numel() == 0) return std::nullopt;
  std::vector<DenseValues> coordinates;
  for (const Index& index : indices) {
    const Tensor& array = *index.get<Tensor>();
    coordinates.push_back(dense_values(array.dtype() == DType::int64 ? array : array.astype(DType::int64)));
  }
  return coordinates;
}

/// The rows of a placement: as the source finds them, and at each point.
struct PickedRows {
  Formula formula;
  std::vector<int64_t> rows;
};

/// Copies the points from `begin` up to `end` to their places in `out`, and notes their rows. Says whether all were in
/// range.
bool pick_points(std::byte* out, std::span<PickedRows> columns, const Tensor& x, std::span<const DenseValues> given,
                 int64_t begin, int64_t end) {
  const auto& [structure, offset, metadata] = layout_of(x);
  const auto coordinates = std::make_unique_for_overwrite<Positions::Numbers[]>(given.size());
  Positions positions;
  Positions::Numbers numbers;
  for (; begin < end; begin += positions.count) {
    const int64_t count = positions.count = std::min(Positions::capacity, end - begin);
    for (int number = 0; number < structure.rank(); ++number) {
      structure[number].length.evaluate(positions, numbers);
      const int64_t* indices = reinterpret_cast<const int64_t*>(given[number].data.get()) + begin;
      int64_t* own = coordinates[number].data();
      for (int64_t i = 0; i < count; ++i) {
        const int64_t index = indices[i];
        own[i] = index < 0 ? index + numbers[i] : index;
        if (static_cast<uint64_t>(own[i]) >= static_cast<uint64_t>(numbers[i])) return false;
      }
      positions.coordinates[structure[number].id] = own;
    }
    offset.evaluate(positions, numbers);
    kernels::copy_points({out, x.dtype(), count, {begin, nullptr, 1}},
                         {Access::data(x).get(), x.dtype(), count, kernels::listed(numbers.data())});
    for (PickedRows& column : columns) {
      column.formula.evaluate(positions, numbers);
      std::copy_n(numbers.begin(), count, column.rows.begin() + begin);
    }
  }
  return true;
}

}  // namespace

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
  Tensor result = allocate_tensor(x.dtype(), contiguous_layout(std::move(kept), metadata));
  kernels::compress(Access::data(result).get(), result.numel(), *contiguous_start(values), x.dtype(), bytes);
  return result;
}

std::optional<Tensor> taken(const Tensor& x, const Tensor& rows) {
  const std::optional<Plain> source = Plain::of(x);
  const std::optional<Plain> indices = is_signed_integer(rows.dtype()) ? Plain::of(rows) : std::nullopt;
  if (!source || !indices || x.ndim() == 0 || rows.ndim() == 0 || !source->is_contiguous() ||
      !indices->is_contiguous()) {
    return std::nullopt;
  }
  Dims shape = indices->strided().shape;
  for (const Plain::Axis& axis : source->axes().subspan(1)) shape.push_back(axis.length);
  Bytes data = allocate(checked_multiply(element_count(shape), itemsize(x.dtype())));
  kernels::gather(contiguous(data.get(), x.dtype(), shape), source->strided(), indices->strided(), 0);
  return from_dense(std::move(data), x.dtype(), shape);
}

std::optional<Tensor> picked(const Tensor& x, std::span<const Index> indices) {
  if (std::ssize(indices) != x.ndim() || layout_of(x).metadata.geometry() != nullptr) return std::nullopt;
  const std::optional<std::vector<DenseValues>> given = point_coordinates(indices);
  if (!given) return std::nullopt;
  Layout layout = contiguous_layout(Structure(given->front().shape), layout_of(x).metadata);
  const AxisSet axes = layout.structure.ids();
  const int64_t count = layout.structure.count(axes);
  Bytes data = allocate(checked_multiply(count, itemsize(x.dtype())));
  std::vector<PickedRows> columns;
  layout.metadata.move_placements([&](const Placement& placement) {
    if (placement.axes != 0) columns.push_back({placement.row, std::vector<int64_t>(count)});
  });
  std::atomic<bool> in_range = true;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    if (!pick_points(data.get(), columns, x, *given, begin, end)) in_range = false;
  });
  if (!in_range) return std::nullopt;
  auto column = columns.begin();
  layout.metadata.move_placements([&](Placement& placement) {
    if (placement.axes == 0) return;
    placement = {axes, placement.sample_axes != 0 ? axes : 0, layout.structure.lookup(axes, std::move(column++->rows))};
  });
  return Access::make(std::move(data), x.dtype(), std::move(layout));
}

}  // namespace serrate::tensor
