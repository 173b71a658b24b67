#include "tensor/plain.h"

#include <algorithm>

#include "base/fail.h"
#include "tensor/elements.h"

namespace serrate::tensor {
namespace {

std::shared_ptr<const Layout> build_layout(const Plain& plain) {
  Layout layout;
  layout.structure.reserve(plain.rank());
  Dims strides;
  for (const Plain::Axis& axis : plain.axes()) {
    layout.structure.push_back({axis.id, axis.length});
    if (axis.id >= std::ssize(strides)) strides.resize(axis.id + 1);
    strides[axis.id] = axis.stride;
  }
  layout.offset = Formula::linear(0, std::move(strides));
  return std::make_shared<const Layout>(std::move(layout));
}

/// A loop meets the same few shapes again and again, and layouts never change, so each thread keeps its latest ones.
const std::shared_ptr<const Layout>& shared_layout(const Plain& plain) {
  struct Slot {
    Plain key{nullptr, DType::float32};
    std::shared_ptr<const Layout> layout;
  };
  constexpr int slot_bits = 6;
  constexpr uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  thread_local std::array<Slot, size_t{1} << slot_bits> slots;
  uint64_t hash = 0;
  for (const auto& [id, length, stride] : plain.axes()) {
    hash = (hash + static_cast<uint64_t>(length) + (static_cast<uint64_t>(stride) << 20) + (uint64_t{1} << 44) * id) *
           golden_ratio;
  }
  Slot& slot = slots[hash >> (64 - slot_bits)];
  if (!slot.layout || !std::ranges::equal(slot.key.axes(), plain.axes())) slot = {plain, build_layout(plain)};
  return slot.layout;
}

}  // namespace

std::optional<Plain> Plain::of(const Tensor& x) {
  const auto& [structure, offset, metadata] = layout_of(x);
  std::optional<Plain> plain;
  if (structure.rank() > most_axes || !offset.is_linear() || !metadata.empty()) return plain;
  plain.emplace(Access::data(x).get(), x.dtype());
  const std::span<const int64_t> strides = offset.strides();
  for (const tensor::Axis& axis : structure) {
    if (axis.is_ragged() || axis.length.constant() == 0) {
      plain.reset();
      return plain;
    }
    plain->push_back({axis.id, axis.length.constant(), axis.id < std::ssize(strides) ? strides[axis.id] : 0});
  }
  if (offset.constant() != 0) plain->data_ += offset.constant() * itemsize(x.dtype());
  return plain;
}

Strided Plain::strided() const {
  Strided block{data_, dtype_, Dims(rank_), Dims(rank_)};
  for (int number = 0; number < rank_; ++number) {
    block.shape[number] = axes_[number].length;
    block.strides[number] = axes_[number].stride;
  }
  return block;
}

int64_t Plain::count() const {
  int64_t product = 1;
  for (const Axis& axis : axes()) product = checked_multiply(product, axis.length);
  return product;
}

bool Plain::is_contiguous() const {
  int64_t stride = 1;
  for (int number = rank_ - 1; number >= 0; stride *= axes_[number--].length) {
    if (axes_[number].stride != stride && axes_[number].length > 1) return false;
  }
  return true;
}

void Plain::make_contiguous() {
  int64_t stride = 1;
  for (int number = rank_ - 1; number >= 0; --number) {
    axes_[number].stride = stride;
    stride = checked_multiply(stride, axes_[number].length);
  }
}

bool Plain::stretch_to(const Plain& other) {
  for (int number = 0; number < other.rank_; ++number) {
    int64_t& length = axes_[rank_ - other.rank_ + number].length;
    if (length == 1) length = other[number].length;
    if (length != other[number].length && other[number].length != 1) return false;
  }
  return true;
}

Tensor Plain::view_of(const Tensor& x) const {
  return Access::make(Bytes(Access::data(x), data_), dtype_, shared_layout(*this), Access::is_writable(x));
}

Tensor Plain::allocate(DType dtype) {
  make_contiguous();
  Bytes storage = serrate::allocate(checked_multiply(count(), itemsize(dtype)));
  data_ = storage.get();
  dtype_ = dtype;
  return Access::make(std::move(storage), dtype, shared_layout(*this), true);
}

std::optional<Plain> Plain::indexed(std::span<const Index> indices) const {
  if (std::ssize(indices) > rank_) return std::nullopt;
  Plain view(data_, dtype_);
  int64_t start = 0;
  for (int number = 0; number < rank_; ++number) {
    const auto [id, length, stride] = axes_[number];
    if (number >= std::ssize(indices)) {
      view.push_back(axes_[number]);
    } else if (const auto* position = indices[number].get<int64_t>()) {
      if (*position < -length || *position >= length) return std::nullopt;
      start += stride * (*position < 0 ? *position + length : *position);
    } else {
      const auto* slice = indices[number].get<Slice>();
      const Range range = slice != nullptr && slice->step != 0 ? clamp_slice(*slice, length) : Range();
      if (range.count == 0) return std::nullopt;
      start += stride * range.start;
      view.push_back({id, range.count, range.count > 1 ? stride * slice->step : stride});
    }
  }
  view.data_ += start * itemsize(dtype_);
  return view;
}

std::optional<Plain> Plain::permuted(std::span<const int> order) const {
  if (std::ssize(order) != rank_) return std::nullopt;
  Plain view(data_, dtype_);
  AxisSet seen = 0;
  for (const int axis : order) {
    const Axis& moved = axes_[normalize_axis(axis, rank_)];
    if (contains(seen, moved.id)) return std::nullopt;
    seen |= only(moved.id);
    view.push_back(moved);
  }
  return view;
}

Plain Plain::reduced(AxisSet gone, bool keepdims) const {
  Plain result(nullptr, dtype_);
  for (const Axis& axis : axes()) {
    if (!contains(gone, axis.id)) {
      result.push_back(axis);
    } else if (keepdims) {
      result.push_back({axis.id, 1, 1});
    }
  }
  return result;
}

}  // namespace serrate::tensor
