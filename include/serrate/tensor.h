#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "serrate/dtype.h"
#include "serrate/error.h"
#include "serrate/meta.h"

namespace serrate {

class Tensor;

/// A length for each axis, or `std::nullopt` where it is ragged.
using Shape = std::vector<std::optional<int64_t>>;

/// Python's `start:stop:step`. On a ragged axis it applies to each row.
struct Slice {
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};
struct Ellipsis {};
struct NewAxis {};

/// Python's `:`, `...` and `None`.
inline constexpr Slice all{};
inline constexpr Ellipsis ellipsis{};
inline constexpr NewAxis newaxis{};

/// What stands between two commas in Python's `x[...]`.
class Index {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral T>
  Index(T position) : value_(static_cast<int64_t>(position)) {}
  Index(Slice slice) : value_(slice) {}
  Index(Ellipsis mark) : value_(mark) {}
  Index(NewAxis mark) : value_(mark) {}
  /// An array of positions, or a boolean mask.
  Index(const Tensor& array);
  // NOLINTEND(google-explicit-constructor)

  /// Null unless the index is a `T`: one of `int64_t`, `Slice`, `Ellipsis`, `NewAxis` and `Tensor`.
  template <class T>
  const T* get() const {
    if constexpr (std::same_as<T, Tensor>) {
      const auto* array = std::get_if<std::shared_ptr<const Tensor>>(&value_);
      return array != nullptr ? array->get() : nullptr;
    } else {
      return std::get_if<T>(&value_);
    }
  }

 private:
  std::variant<int64_t, Slice, Ellipsis, NewAxis, std::shared_ptr<const Tensor>> value_;
};

enum class Side { left, right };

struct PadOptions {
  /// The result's length on each axis, or `std::nullopt` for the longest there is.
  std::optional<Shape> shape = {};
  /// Where the fill goes.
  Side side = Side::right;
};

struct UnpadOptions {
  /// The axis to cut: by default the first that the lengths lack.
  std::optional<int> axis = {};
  /// Where the fill is.
  Side side = Side::right;
};

/// What to do where a length varies along an axis that moves behind it or goes: refuse, or line the rows up at their
/// first elements and skip those that are too short.
enum class Align { none, left };

struct PermuteOptions {
  Align align = Align::none;
};

struct ReduceOptions {
  bool keepdims = false;
  Align align = Align::none;
  /// For `var` and `std` only: what to subtract from the count.
  double ddof = 0;
};

struct PutOptions {
  /// Adds the values to the elements, once for each time that an element is named.
  bool accumulate = false;
};

/// One new axis of `unflatten`: its length, -1 for whatever is left, or lengths over the result's first axes.
using Size = std::variant<int64_t, Tensor>;

struct StackOptions {
  /// Axes of the result to mark as ragged even if their lengths agree.
  std::vector<int> ragged = {};
};

/// An array whose axes may be ragged, with metadata that follows its samples.
///
/// It is a handle: copies and views share the elements, and each has metadata of its own. Writing another sample's
/// values through one of them takes the record away from all. Negative axes count from the end. Any number of threads
/// may call const methods at once.
class Tensor {
 public:
  /// A float32 tensor of shape (0,).
  Tensor() = default;
  Tensor(const Tensor& other);
  Tensor(Tensor&& other) noexcept;
  Tensor& operator=(const Tensor& other);
  Tensor& operator=(Tensor&& other) noexcept;
  ~Tensor();

  DType dtype() const { return dtype_; }
  int ndim() const;
  Shape shape() const;
  /// The axis's one length. Throws if its lengths differ.
  int64_t size(int axis) const;
  int64_t numel() const;
  /// The axis's lengths, as an int64 tensor over axis 0 and its other parents.
  Tensor lengths(int axis) const;
  /// The earlier axes on which the axis's length depends.
  std::vector<int> parents(int axis) const;

  Meta& meta() { return meta_; }
  const Meta& meta() const { return meta_; }
  /// Replaces all entries, each column on the same axis number. Throws if a column's length does not fit.
  void set_meta(const Meta& meta);

  /// From voxel to world: float64 of shape (4, 4), after any axes along which it varies. Its columns follow the spatial
  /// axes in their present order. A sample without geometry among others with it reads NaN.
  std::optional<Tensor> affine() const;
  /// Makes the last three axes spatial, or none. Leading axes of `affine` are the tensor's first ones.
  void set_affine(const std::optional<Tensor>& affine);
  std::vector<int> spatial_axes() const;
  /// Replaces the metadata and the geometry with another tensor's. Throws where their lengths do not fit.
  void set_like(const Tensor& other);

  /// Python's `x[...]`: a copy if there are index arrays or masks, else a view.
  Tensor index(std::span<const Index> indices) const;
  Tensor index(std::initializer_list<Index> indices) const { return index(std::span(indices.begin(), indices.size())); }
  /// Python's `x[...] = values`. Of duplicate indices the last wins. If it throws, nothing has changed.
  void assign(const std::vector<Index>& indices, const Tensor& values);
  /// A copy with the values written to it.
  Tensor index_put(const std::vector<Index>& indices, const Tensor& values, const PutOptions& options = {}) const;
  /// A copy of what a mask over the first axes selects on its last one. All rows stay.
  Tensor filter(const Tensor& mask) const;
  /// A view for each position on the axis.
  std::vector<Tensor> unbind(int axis = 0) const;

  /// A view, which throws if an axis would come before one along which its length varies. With `Align::left`, a copy.
  Tensor permute(const std::vector<int>& axes, const PermuteOptions& options = {}) const;
  Tensor transpose(int a, int b, const PermuteOptions& options = {}) const;
  /// A view where the strides allow it, else a copy. One length may be -1. Throws where lengths differ.
  Tensor reshape(const std::vector<int64_t>& shape) const;
  /// Merges the axes from `start` to `end`, both included. It copies only if the elements are not contiguous.
  Tensor flatten(int start = 0, int end = -1) const;
  /// A view that splits one axis, in each row, into several.
  Tensor unflatten(int axis, const std::vector<Size>& sizes) const;
  /// A view without these axes, or without all whose length is 1.
  Tensor squeeze() const;
  Tensor squeeze(int axis) const;
  Tensor squeeze(const std::vector<int>& axes) const;
  /// A view with each row reversed.
  Tensor flip(int axis) const;
  Tensor flip(const std::vector<int>& axes) const;
  /// A copy with each row rotated towards its end.
  Tensor roll(int64_t shift, int axis) const;

  /// These give new elements, contiguous in row-major order.
  Tensor copy() const;
  Tensor astype(DType dtype) const;
  /// `fill` is a tensor of one element, for the integers that a double cannot hold.
  Tensor to_padded(const Tensor& fill, const PadOptions& options = {}) const;
  Tensor to_padded(double fill = 0, const PadOptions& options = {}) const;

  /// Over every axis, or the given ones. The result has the type that NumPy gives it. Throws if an axis that stays
  /// varies in length along one that goes.
  Tensor sum() const;
  Tensor sum(int axis, const ReduceOptions& options = {}) const;
  Tensor sum(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor mean() const;
  Tensor mean(int axis, const ReduceOptions& options = {}) const;
  Tensor mean(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor prod() const;
  Tensor prod(int axis, const ReduceOptions& options = {}) const;
  Tensor prod(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor min() const;
  Tensor min(int axis, const ReduceOptions& options = {}) const;
  Tensor min(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor max() const;
  Tensor max(int axis, const ReduceOptions& options = {}) const;
  Tensor max(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor any() const;
  Tensor any(int axis, const ReduceOptions& options = {}) const;
  Tensor any(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor all() const;
  Tensor all(int axis, const ReduceOptions& options = {}) const;
  Tensor all(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor var() const;
  Tensor var(int axis, const ReduceOptions& options = {}) const;
  Tensor var(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  Tensor std() const;
  Tensor std(int axis, const ReduceOptions& options = {}) const;
  Tensor std(const std::vector<int>& axes, const ReduceOptions& options = {}) const;
  /// The position of the first extreme on the axis, or among all elements in row-major order. An empty row gives -1.
  Tensor argmin() const;
  Tensor argmin(int axis, const ReduceOptions& options = {}) const;
  Tensor argmax() const;
  Tensor argmax(int axis, const ReduceOptions& options = {}) const;
  /// Running sums along the axis, or over all elements in row-major order.
  Tensor cumsum() const;
  Tensor cumsum(int axis) const;

  /// Whether the elements lie in row-major order without gaps, as those of a `copy()` do.
  bool is_contiguous() const;
  /// All elements, valid while any tensor shares them. Throws unless they are contiguous and of type `T`.
  template <class T>
  std::span<const T> values() const {
    const std::span<const std::byte> bytes = contiguous_bytes(dtype_of<T>());
    return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
  }
  /// The only element, converted to `T`.
  template <class T>
  T item() const {
    T value{};
    read_item(&value, dtype_of<T>());
    return value;
  }
  /// The elements in vectors nested once for each axis, as in `tolist<std::vector<std::vector<float>>>()`.
  template <class Nested>
  Nested tolist() const;

  /// The shape, the type, and the values and metadata cut to a few lines.
  std::string str() const;

 private:
  friend struct tensor::Access;
  std::span<const std::byte> contiguous_bytes(DType expected) const;
  void read_item(void* out, DType dtype) const;
  void expect_ndim(int expected) const;

  std::shared_ptr<std::byte> data_;
  DType dtype_ = DType::float32;
  bool writable_ = true;
  Meta meta_{this};
};

/// Memory that a tensor can stand on. The caller vouches that every element lies inside it.
struct Buffer {
  /// The element at position (0, 0, ...), aligned for its type.
  const void* data = nullptr;
  DType dtype = DType::float32;
  std::vector<int64_t> shape = {};
  /// In elements; by default row-major.
  std::optional<std::vector<int64_t>> strides = {};
  bool writable = false;
  /// Kept for as long as any tensor uses the memory. Without it the memory must outlive them all.
  std::shared_ptr<const void> owner = {};
};

/// A tensor over the caller's memory, without a copy.
Tensor borrow(const Buffer& buffer);
template <class T, size_t Extent>
Tensor borrow(std::span<T, Extent> values) {
  return borrow(Buffer{.data = values.data(),
                       .dtype = dtype_of<T>(),
                       .shape = {static_cast<int64_t>(values.size())},
                       .writable = !std::is_const_v<T>});
}

/// Copies a number, or vectors of numbers nested to any depth. The axes whose lengths differ are ragged.
template <class Nested>
Tensor asarray(const Nested& data);

/// Joins tensors of one rank along a new axis. Axes whose lengths differ become ragged, and entries become columns.
Tensor stack(const std::vector<Tensor>& tensors, int axis = 0, const StackOptions& options = {});

/// Joins tensors of one rank along an axis, row by row if it is ragged. The axes before it must agree, and those after
/// it become ragged where they differ.
Tensor concat(const std::vector<Tensor>& tensors, int axis = 0);

/// Views of equally long parts of each row, or of the parts between these positions.
std::vector<Tensor> split(const Tensor& x, int64_t sections, int axis = 0);
std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& positions, int axis = 0);

/// A view with new axes of length 1, at these places of the result.
Tensor expand_dims(const Tensor& x, const std::vector<int>& axes);
/// A view with some axes at new places, and the others in their old order.
Tensor moveaxis(const Tensor& x, const std::vector<int>& source, const std::vector<int>& destination);
/// A read-only view that repeats axes of length 1. Where `shape` has no length, the axis stays as it is.
Tensor broadcast_to(const Tensor& x, const Shape& shape);

/// A view that undoes `to_padded` on one axis. `lengths` lies over the first axes, and cuts those too where it is
/// ragged.
Tensor from_padded(const Tensor& padded, const Tensor& lengths, const UnpadOptions& options = {});

/// A view that cuts axis 0 of `values` into rows of these lengths, which must add up to its own. The axes of
/// `lengths` come first in the result.
Tensor from_lengths(const Tensor& values, const Tensor& lengths);
Tensor from_lengths(const Tensor& values, std::span<const int64_t> lengths);
inline Tensor from_lengths(const Tensor& values, std::initializer_list<int64_t> lengths) {
  return from_lengths(values, std::span(lengths.begin(), lengths.size()));
}

/// A view whose row `i` is `values[offsets[i]:offsets[i + 1]]`. The offsets are checked and copied.
Tensor from_offsets(const Tensor& values, const Tensor& offsets);
Tensor from_offsets(const Tensor& values, std::span<const int64_t> offsets);
inline Tensor from_offsets(const Tensor& values, std::initializer_list<int64_t> offsets) {
  return from_offsets(values, std::span(offsets.begin(), offsets.size()));
}

/// New elements with the lengths and metadata of `x`, and by default its type.
Tensor zeros_like(const Tensor& x, std::optional<DType> dtype = {});
Tensor ones_like(const Tensor& x, std::optional<DType> dtype = {});

// What follows serves the templates above, and is no part of the interface.
namespace detail {

/// The length of each list at each depth, from the one outermost list inwards.
using ListLengths = std::vector<std::vector<int64_t>>;

/// Gives the elements of a fresh copy with one axis the structure of those lists.
Tensor nest(const Tensor& values, ListLengths lengths);

template <class T>
inline constexpr int depth = 0;
template <class T>
inline constexpr int depth<std::vector<T>> = 1 + depth<T>;

/// Joins the lists of one depth after another.
template <class T>
Tensor flatten(const std::vector<T>& items, ListLengths& lengths) {
  if constexpr (std::same_as<T, bool>) {
    return flatten(std::vector<uint8_t>(items.begin(), items.end()), lengths).astype(DType::boolean);
  } else if constexpr (depth<T> == 0) {
    return borrow(std::span(items)).copy();
  } else {
    T joined;
    lengths.emplace_back();
    for (const T& list : items) {
      joined.insert(joined.end(), list.begin(), list.end());
      lengths.back().push_back(static_cast<int64_t>(list.size()));
    }
    return flatten(joined, lengths);
  }
}

}  // namespace detail

template <class Nested>
Tensor asarray(const Nested& data) {
  if constexpr (detail::depth<Nested> == 0) {
    return borrow(Buffer{.data = &data, .dtype = dtype_of<Nested>()}).copy();
  } else {
    detail::ListLengths lengths(1, std::vector<int64_t>(1, static_cast<int64_t>(data.size())));
    const Tensor values = detail::flatten(data, lengths);
    return detail::nest(values, std::move(lengths));
  }
}

template <class Nested>
Nested Tensor::tolist() const {
  expect_ndim(detail::depth<Nested>);
  if constexpr (detail::depth<Nested> == 0) {
    return item<Nested>();
  } else if constexpr (detail::depth<Nested> == 1) {
    using Element = typename Nested::value_type;
    const Tensor converted = astype(dtype_of<Element>());
    const std::span<const Element> elements = converted.values<Element>();
    return Nested(elements.begin(), elements.end());
  } else {
    Nested rows;
    for (const Tensor& row : unbind()) rows.push_back(row.tolist<typename Nested::value_type>());
    return rows;
  }
}

}  // namespace serrate
