#include "tensor/layout/index_arrays.h"

#include <algorithm>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/indexing/mask.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"

namespace serrate::tensor {
namespace {

/// Searches each row of the mask's last axis.
kernels::TruePositions find_true(const Tensor& mask) {
  const Structure& structure = layout_of(mask).structure;
  const int last = structure.rank() - 1;
  const Tensor source = mask.is_contiguous() ? mask : mask.copy();
  return kernels::find_true(std::as_bytes(source.values<bool>()),
                            structure.tabulate(structure.ids(0, last), structure[last].length));
}

/// The coordinates of the true elements on each axis.
std::vector<Table> mask_tables(const Tensor& mask) {
  const Structure& structure = layout_of(mask).structure;
  const int last = structure.rank() - 1;
  kernels::TruePositions found = find_true(mask);
  std::vector<Table> tables;
  for (int number = 0; number < last; ++number) {
    const std::vector<int64_t> rows =
        structure.tabulate(structure.ids(0, last), Formula::coordinate(structure[number].id));
    std::vector<int64_t> coordinates(found.positions.size());
    auto next = coordinates.begin();
    for (size_t row = 0; row < rows.size(); ++row) next = std::fill_n(next, found.counts[row], rows[row]);
    tables.emplace_back(std::move(coordinates));
  }
  tables.emplace_back(std::move(found.positions));
  return tables;
}

Broadcast broadcast_indices(std::span<const Layout> layouts) {
  std::vector<const Layout*> operands;
  for (const Layout& layout : layouts) operands.push_back(&layout);
  try {
    return broadcast(operands);
  } catch (const Error& error) {
    fail(ErrorKind::index, "expected index arrays that fit together, but {}", error.what());
  }
}

}  // namespace

IndexArrays read_index_arrays(std::span<const Index> indices, AxisSet& taken) {
  std::vector<Table> tables;
  std::vector<Layout> layouts;
  for (const Index& index : indices) {
    const auto* array = index.get<Tensor>();
    if (array == nullptr) continue;
    if (array->dtype() == DType::boolean) {
      if (array->ndim() == 0) {
        // As in NumPy, a single bool consumes no axis, and adds one of length 1 if true or 0 if false.
        layouts.push_back(contiguous_layout(Structure(Dims{array->item<bool>() ? 1 : 0})));
        tables.emplace_back();
        continue;
      }
      for (Table& table : mask_tables(*array)) {
        layouts.push_back(contiguous_layout(Structure(Dims{table.size})));
        tables.push_back(std::move(table));
      }
    } else if (is_integer(array->dtype()) || array->numel() == 0) {
      layouts.push_back(contiguous_layout(layout_of(*array).structure));
      tables.emplace_back(read_integers(*array, "indices"));
    } else {
      fail(ErrorKind::index, "expected an index array of integers or bools, got {}", name(array->dtype()));
    }
  }
  if (tables.empty()) return {};

  const Broadcast common = broadcast_indices(layouts);
  IndexArrays arrays;
  Substitution rename;
  for (const Axis& axis : common.layout.structure) {
    const AxisId id = take_free_id(taken);
    arrays.axes.push_back({id, rename(axis.length)});
    rename.replace(axis.id, Formula::coordinate(id));
  }
  for (size_t index = 0; index < tables.size(); ++index) {
    arrays.positions.push_back(Formula::lookup(tables[index], rename(common.offsets[index])));
  }
  return arrays;
}

void check_mask_lengths(const Structure& covered, const Structure& mask, int first) {
  if (const auto mismatch = compare_lengths(covered, mask)) {
    fail(ErrorKind::index, "expected a mask of length {} on axis {}, got {}", mismatch->first, first + mismatch->number,
         mismatch->second);
  }
}

Layout filtered(const Layout& source, const Tensor& mask) {
  const Structure& old = source.structure;
  if (mask.dtype() != DType::boolean && mask.numel() > 0) {
    fail(ErrorKind::type, "expected a mask of bools, got {}", name(mask.dtype()));
  }
  if (mask.ndim() == 0 || mask.ndim() > old.rank()) {
    fail(ErrorKind::index, "expected a mask over the first axes of shape {}, got shape {}", old.text(),
         layout_of(mask).structure.text());
  }
  check_mask_lengths(old.leading(mask.ndim()), layout_of(mask).structure, 0);
  kernels::TruePositions found = find_true(mask.dtype() == DType::boolean ? mask : mask.astype(DType::boolean));

  const int last = mask.ndim() - 1;
  ViewBuilder view(source);
  const Structure& built = view.structure();
  for (int number = 0; number < last; ++number) view.keep(old[number]);
  view.add_axis({old[last].id, built.lookup(built.ids(), std::move(found.counts))});
  view.express(old[last].id, built.lookup(built.ids(), std::move(found.positions)));
  for (int number = last + 1; number < old.rank(); ++number) view.keep(old[number]);
  return view.finish();
}

}  // namespace serrate::tensor
