#include "tensor/creation.h"

#include <algorithm>
#include <functional>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "tensor/elements.h"
#include "tensor/layout/by_value.h"
#include "tensor/promotion.h"

namespace serrate {
namespace {

using tensor::Layout;
using tensor::layout_of;
using tensor::Structure;
using tensor::Table;

/// Throws unless every offset, in bytes, fits 64 bits.
Dims checked_strides(const Buffer& buffer) {
  Dims strides = buffer.strides ? Dims(*buffer.strides) : contiguous_strides(buffer.shape);
  if (strides.size() != buffer.shape.size()) {
    fail(ErrorKind::value, "expected a stride for each axis of {}, got {}", shape_text(buffer.shape),
         shape_text(strides));
  }
  int64_t extent = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const int64_t reach = checked_multiply(strides[axis], buffer.shape[axis]);
    extent = checked_add(extent, checked_multiply(reach, reach < 0 ? -1 : 1));
  }
  checked_multiply(std::max(extent, element_count(buffer.shape)), itemsize(buffer.dtype));
  return strides;
}

std::vector<int64_t> read_list(const Tensor& x, std::string_view what) {
  if (x.ndim() == 0) fail(ErrorKind::value, "expected a list of {}, got a single number", what);
  return tensor::read_integers(x, what);
}

int64_t length_to_cut(const Tensor& values) {
  if (values.ndim() == 0) fail(ErrorKind::value, "expected values with an axis to cut into rows, got a single number");
  return values.size(0);
}

Tensor cut_by_lengths(const Tensor& values, const Structure& rows, std::vector<int64_t> lengths) {
  const int64_t available = length_to_cut(values);
  std::vector<int64_t> starts(lengths.size());
  int64_t total = 0;
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (lengths[row] < 0)
      fail(ErrorKind::value, "expected lengths of at least 0, got {} for row {}", lengths[row], row);
    starts[row] = total;
    total = checked_add(total, lengths[row]);
  }
  if (total != available) {
    fail(ErrorKind::value, "expected lengths that add up to the {} values, got a total of {}", available, total);
  }
  return view_of(values, split_into_rows(layout_of(values), rows, Table(std::move(starts)), Table(std::move(lengths))));
}

Tensor cut_by_offsets(const Tensor& values, std::vector<int64_t> offsets) {
  const int64_t available = length_to_cut(values);
  if (offsets.empty()) fail(ErrorKind::value, "expected one offset more than there are rows, got none");
  if (offsets[0] < 0) fail(ErrorKind::value, "expected offsets of at least 0, got {}", offsets[0]);
  std::vector<int64_t> lengths(offsets.size() - 1);
  for (size_t row = 0; row < lengths.size(); ++row) {
    if (offsets[row + 1] < offsets[row]) {
      fail(ErrorKind::value, "expected offsets that never decrease, got {} after {} at index {}", offsets[row + 1],
           offsets[row], row + 1);
    }
    lengths[row] = offsets[row + 1] - offsets[row];
  }
  if (offsets.back() > available) {
    fail(ErrorKind::value, "expected offsets within the {} values, got {}", available, offsets.back());
  }
  const Structure rows(Dims{std::ssize(lengths)});
  return view_of(values,
                 split_into_rows(layout_of(values), rows, Table(std::move(offsets)), Table(std::move(lengths))));
}

Tensor filled_like(const Tensor& x, std::optional<DType> dtype, bool value) {
  const Layout& layout = layout_of(x);
  Tensor result = allocate_tensor(dtype.value_or(x.dtype()), contiguous_layout(layout.structure, layout.metadata));
  tensor::fill_contiguous(result, &value, DType::boolean);
  return result;
}

/// An empty list does not show how deep it is, so it takes the remaining axes of its neighbour.
Tensor deepen(const Tensor& open, const Tensor& neighbour) {
  Structure structure = layout_of(open).structure;
  tensor::AxisSet taken = structure.ids();
  for (int number = open.ndim(); number < neighbour.ndim(); ++number) {
    structure.push_back({tensor::take_free_id(taken), layout_of(neighbour).structure[number].length.constant()});
  }
  return allocate_tensor(neighbour.dtype(), contiguous_layout(std::move(structure)));
}

}  // namespace

Tensor borrow(const Buffer& buffer) {
  Layout layout{Structure(buffer.shape), tensor::Formula::linear(0, checked_strides(buffer)), {}};
  if (element_count(buffer.shape) == 0) {
    return tensor::Access::make(allocate(0), buffer.dtype, contiguous_layout(layout.structure), buffer.writable);
  }
  if (buffer.data == nullptr || reinterpret_cast<uintptr_t>(buffer.data) % itemsize(buffer.dtype) != 0) {
    fail(ErrorKind::value, "expected memory aligned for {}, got the address {}", name(buffer.dtype), buffer.data);
  }
  auto* first = static_cast<std::byte*>(const_cast<void*>(buffer.data));
  Bytes data = buffer.writable ? Bytes(first, Storage{buffer.owner}) : Bytes(buffer.owner, first);
  return tensor::Access::make(std::move(data), buffer.dtype, std::move(layout), buffer.writable);
}

Tensor stack(const std::vector<Tensor>& tensors, int axis, const StackOptions& options) {
  std::vector<const Layout*> samples;
  samples.reserve(tensors.size());
  DType dtype = DType::boolean;
  for (const Tensor& sample : tensors) {
    samples.push_back(&layout_of(sample));
    dtype = tensor::promote(dtype, sample.dtype());
  }
  Tensor result = allocate_tensor(dtype, stacked(samples, axis, options.ragged));

  const Layout bare{layout_of(result).structure, layout_of(result).offset, {}};
  const int place = normalize_axis(axis, result.ndim());
  // Many samples share the threads; a few come in turn, so that each can use them all.
  parallel_for(std::ssize(tensors), 64, [&](int64_t begin, int64_t end) {
    std::vector<Index> indices(place + 1, all);
    for (int64_t index = begin; index < end; ++index) {
      indices.back() = index;
      const Layout slot = indexed(bare, indices);
      const Structure& own = samples[index]->structure;
      copy_elements(own, {tensor::Access::data(result).get(), dtype, renaming(slot.structure, own)(slot.offset)},
                    tensor::elements_of(tensors[index]));
    }
  });
  return result;
}

Tensor from_lengths(const Tensor& values, const Tensor& lengths) {
  return cut_by_lengths(values, layout_of(lengths).structure, read_list(lengths, "lengths"));
}

Tensor from_lengths(const Tensor& values, std::span<const int64_t> lengths) {
  return cut_by_lengths(values, Structure(Dims{std::ssize(lengths)}), {lengths.begin(), lengths.end()});
}

Tensor from_offsets(const Tensor& values, const Tensor& offsets) {
  if (offsets.ndim() != 1) {
    fail(ErrorKind::value, "expected offsets with one axis, got shape {}", layout_of(offsets).structure.text());
  }
  return cut_by_offsets(values, read_list(offsets, "offsets"));
}

Tensor from_offsets(const Tensor& values, std::span<const int64_t> offsets) {
  return cut_by_offsets(values, {offsets.begin(), offsets.end()});
}

Tensor zeros_like(const Tensor& x, std::optional<DType> dtype) { return filled_like(x, dtype, false); }
Tensor ones_like(const Tensor& x, std::optional<DType> dtype) { return filled_like(x, dtype, true); }

Tensor detail::nest(const Tensor& values, ListLengths lengths) {
  Structure structure;
  for (std::vector<int64_t>& level : lengths) {
    const bool uniform = std::adjacent_find(level.begin(), level.end(), std::not_equal_to()) == level.end();
    const int64_t first = level.empty() ? 0 : level[0];
    structure.push_back({structure.rank(), uniform ? first : structure.lookup(structure.ids(), std::move(level))});
  }
  return view_of(values, contiguous_layout(tighten(structure)));
}

Tensor tensor::stack_items(std::vector<ListItem> items) {
  const auto neighbour = std::find_if(items.begin(), items.end(), [](const ListItem& item) { return !item.is_open; });
  const Tensor model = neighbour == items.end() ? Tensor() : neighbour->tensor;
  std::vector<Tensor> tensors;
  tensors.reserve(items.size());
  for (ListItem& item : items) tensors.push_back(item.is_open ? deepen(item.tensor, model) : std::move(item.tensor));
  const Tensor joined = stack(tensors);
  return view_of(joined, contiguous_layout(tighten(layout_of(joined).structure), layout_of(joined).metadata));
}

}  // namespace serrate
