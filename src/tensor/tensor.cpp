#include "serrate/tensor.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "tensor/elements.h"
#include "tensor/layout/alignment.h"
#include "tensor/layout/by_value.h"
#include "tensor/picking.h"
#include "tensor/plain.h"

namespace serrate {

using tensor::Access;
using tensor::layout_of;
using tensor::Plain;
using tensor::view_of;

Index::Index(const Tensor& array) : value_(std::make_shared<const Tensor>(array)) {}

int Tensor::ndim() const { return Access::structure(*this).rank(); }

Shape Tensor::shape() const {
  Shape result;
  result.reserve(ndim());
  for (const tensor::Axis& axis : Access::structure(*this)) {
    result.push_back(axis.is_ragged() ? std::nullopt : std::optional(axis.length.constant()));
  }
  return result;
}

int64_t Tensor::size(int axis) const {
  return one_length(Access::structure(*this), normalize_axis(axis, ndim()), "give one size");
}

int64_t Tensor::numel() const {
  const tensor::Structure& structure = Access::structure(*this);
  return structure.count(structure.ids());
}

Tensor Tensor::lengths(int axis) const {
  const tensor::Layout& layout = layout_of(*this);
  const tensor::Axis& measured = layout.structure[normalize_axis(axis, ndim())];
  const tensor::AxisSet over = layout.structure.closure(measured.length.axes()) | tensor::only(layout.structure[0].id);
  const auto values = std::make_shared<std::vector<int64_t>>(layout.structure.tabulate(over, measured.length));
  Bytes data = values->empty() ? allocate(0) : Bytes(reinterpret_cast<std::byte*>(values->data()), Storage{values});
  tensor::Layout result = reduced(layout, ~over, false);
  result.metadata.set_geometry(std::nullopt);
  return Access::make(std::move(data), DType::int64, std::move(result));
}

std::vector<int> Tensor::parents(int axis) const {
  const tensor::Structure& structure = Access::structure(*this);
  return structure.numbers(structure.parents(tensor::only(structure[normalize_axis(axis, ndim())].id)));
}

void Tensor::set_meta(const Meta& meta) {
  Tensor edited = *this;
  edited.meta_.clear();
  tensor::take_entries(edited.meta_, meta);
  *this = std::move(edited);
}

Tensor Tensor::index(std::span<const Index> indices) const {
  const auto is_array = [](const Index& one) { return one.get<Tensor>() != nullptr; };
  if (Access::is_behind(meta_) && std::none_of(indices.begin(), indices.end(), is_array)) {
    // The view catches up on its own rows. Catching up on all rows here would make `x[i][:] = ...` in a loop quadratic.
    const uint64_t seen = Access::seen(meta_);
    Tensor view = Access::frozen(*this).index(indices);
    Access::set_seen(view.meta_, seen);
    return view;
  }
  if (const std::optional<Plain> plain = Plain::of(*this)) {
    if (const std::optional<Plain> part = plain->indexed(indices)) return part->view_of(*this);
  }
  if (const Tensor* array = indices.size() == 1 ? indices[0].get<Tensor>() : nullptr) {
    if (std::optional<Tensor> chosen = tensor::compressed(*this, *array, false)) return std::move(*chosen);
    if (std::optional<Tensor> chosen = tensor::taken(*this, *array)) return std::move(*chosen);
  }
  if (std::optional<Tensor> chosen = tensor::picked(*this, indices)) return std::move(*chosen);
  tensor::Selection selection = selected(layout_of(*this), indices);
  Tensor view = view_of(*this, std::move(selection.layout));
  if (selection.array_axes != 0) return view.copy();
  return view;
}

Tensor Tensor::filter(const Tensor& mask) const {
  if (std::optional<Tensor> chosen = tensor::compressed(*this, mask, true)) return std::move(*chosen);
  return view_of(*this, filtered(layout_of(*this), mask)).copy();
}

std::vector<Tensor> Tensor::unbind(int axis) const {
  const int number = normalize_axis(axis, ndim());
  const tensor::Layout& layout = layout_of(*this);
  std::vector<Tensor> parts;
  parts.reserve(one_length(layout.structure, number, "unbind"));
  for_each_position(layout, number, [&](tensor::Layout&& view) { parts.push_back(view_of(*this, std::move(view))); });
  return parts;
}

Tensor Tensor::permute(const std::vector<int>& axes, const PermuteOptions& options) const {
  if (options.align == Align::left) return tensor::align_left(*this, axes);
  if (const std::optional<Plain> plain = Plain::of(*this)) {
    if (const std::optional<Plain> moved = plain->permuted(axes)) return moved->view_of(*this);
  }
  return view_of(*this, permuted(layout_of(*this), axes));
}

Tensor Tensor::transpose(int a, int b, const PermuteOptions& options) const {
  std::vector<int> axes(ndim());
  std::iota(axes.begin(), axes.end(), 0);
  std::swap(axes[normalize_axis(a, axes.size())], axes[normalize_axis(b, axes.size())]);
  return permute(axes, options);
}

Tensor Tensor::reshape(const std::vector<int64_t>& shape) const {
  tensor::Reshaped result = reshaped(layout_of(*this), shape);
  return view_of(result.is_view ? *this : copy(), std::move(result.layout));
}

Tensor Tensor::flatten(int start, int end) const {
  tensor::Reshaped result = flattened(layout_of(*this), start, end);
  return view_of(result.is_view ? *this : copy(), std::move(result.layout));
}

Tensor Tensor::unflatten(int axis, const std::vector<Size>& sizes) const {
  tensor::Reshaped result = unflattened(layout_of(*this), axis, sizes);
  return view_of(result.is_view ? *this : copy(), std::move(result.layout));
}

Tensor Tensor::copy() const { return astype(dtype_); }

Tensor Tensor::astype(DType dtype) const {
  const tensor::Layout& layout = layout_of(*this);
  if (layout.structure.is_numbering(layout.offset)) {
    const int64_t count = numel();
    Bytes data = allocate(checked_multiply(count, itemsize(dtype)));
    kernels::copy({data.get(), dtype, {count}, {1}}, Strided{data_.get(), dtype_, {count}, {1}});
    return Access::with_data(*this, std::move(data), dtype);
  }
  if (std::optional<Plain> plain = Plain::of(*this)) {
    const Strided source = plain->strided();
    Tensor result = plain->allocate(dtype);
    kernels::copy(plain->strided(), source);
    return result;
  }
  Tensor result = allocate_tensor(dtype, contiguous_layout(layout.structure, layout.metadata));
  copy_elements(layout.structure, tensor::elements_of(result), tensor::elements_of(*this));
  return result;
}

Tensor Tensor::to_padded(double fill, const PadOptions& options) const { return to_padded(asarray(fill), options); }

Tensor Tensor::to_padded(const Tensor& fill, const PadOptions& options) const {
  const auto wanted = fill.item<double>();
  const Tensor converted = fill.astype(dtype_);
  if (!is_float(dtype_) && converted.item<double>() != wanted) {
    fail(ErrorKind::value, "expected a fill that {} can hold, got {}", name(dtype_), wanted);
  }
  auto [layout, destination] = padded(layout_of(*this), options);
  Tensor result = allocate_tensor(dtype_, std::move(layout));
  tensor::fill_contiguous(result, converted.data_.get(), dtype_);
  copy_elements(Access::structure(*this), {result.data_.get(), dtype_, std::move(destination)},
                tensor::elements_of(*this));
  return result;
}

bool Tensor::is_contiguous() const { return tensor::contiguous_start(*this).has_value(); }

std::span<const std::byte> Tensor::contiguous_bytes(DType expected) const {
  if (expected != dtype_) fail(ErrorKind::type, "expected {} values, got {}", name(expected), name(dtype_));
  const std::optional<std::byte*> start = tensor::contiguous_start(*this);
  if (!start) fail(ErrorKind::value, "expected contiguous values, got a view that is not; copy() makes them so");
  return {*start, static_cast<size_t>(numel() * itemsize(dtype_))};
}

void Tensor::read_item(void* out, DType dtype) const {
  if (numel() != 1) {
    fail(ErrorKind::value, "expected one element, got {} in shape {}", numel(), Access::structure(*this).text());
  }
  kernels::copy(contiguous(out, dtype, {}), contiguous(contiguous_bytes(dtype_).data(), dtype_, {}));
}

void Tensor::expect_ndim(int expected) const {
  if (ndim() != expected) {
    fail(ErrorKind::value, "expected {} axes, got shape {}", expected, Access::structure(*this).text());
  }
}

}  // namespace serrate
