// Operations that rearrange a tensor by way of indices, slices and permutations.

#include <algorithm>

#include "base/fail.h"
#include "tensor/elements.h"
#include "tensor/layout/broadcasting.h"
#include "tensor/layout/by_value.h"

namespace serrate {
namespace {

using tensor::Axis;
using tensor::axis_numbers;
using tensor::AxisSet;
using tensor::Formula;
using tensor::Layout;
using tensor::layout_of;
using tensor::Structure;
using tensor::view_of;

/// Applies one index to each of these axes. They are numbers among `count`.
Tensor index_axes(const Tensor& x, std::span<const int> axes, int count, const Index& index) {
  std::vector<Index> indices(count, all);
  for (const int number : axis_numbers(axes, count)) indices[number] = index;
  return x.index(indices);
}

/// Cuts each row of an axis to these lengths, one for each position of the first `row_axes` axes.
Layout unpadded(const Layout& source, int number, int row_axes, std::vector<int64_t> lengths, Side side) {
  const Structure& structure = source.structure;
  const Formula& available = structure[number].length;
  Formula length = structure.lookup(structure.ids(0, row_axes), std::move(lengths));
  const AxisSet rows = structure.closure(length.axes() | available.axes());
  const std::vector<int64_t> wanted = structure.tabulate(rows, length);
  const std::vector<int64_t> limits = structure.tabulate(rows, available);
  for (int64_t row = 0; row < std::ssize(wanted); ++row) {
    if (wanted[row] >= 0 && wanted[row] <= limits[row]) continue;
    fail(ErrorKind::value, "expected a length from 0 to {} for axis {}{}, got {}", limits[row], number,
         row_text(structure, rows, row), wanted[row]);
  }
  const Formula start = side == Side::left ? available - length : 0;
  return sliced_rows(source, number, start, std::move(length));
}

}  // namespace

Tensor Tensor::flip(int axis) const { return flip(std::vector{axis}); }

Tensor Tensor::flip(const std::vector<int>& axes) const { return index_axes(*this, axes, ndim(), Slice{.step = -1}); }

Tensor Tensor::squeeze() const {
  const Structure& structure = layout_of(*this).structure;
  std::vector<int> axes;
  for (int number = 0; number < ndim(); ++number) {
    const std::optional<Structure> alone = try_arrange(structure, std::span(&number, 1));
    if (alone && (*alone)[0].length == 1) axes.push_back(number);
  }
  return squeeze(axes);
}

Tensor Tensor::squeeze(int axis) const { return squeeze(std::vector{axis}); }

Tensor Tensor::squeeze(const std::vector<int>& axes) const {
  for (const int number : axis_numbers(axes, ndim())) {
    const int64_t length = one_length(layout_of(*this).structure, number, "squeeze");
    if (length != 1) fail(ErrorKind::value, "expected the length 1 to squeeze axis {}, got {}", number, length);
  }
  return index_axes(*this, axes, ndim(), 0);
}

tensor::Rolled tensor::rolled(const Layout& source, int64_t shift, int number) {
  const Structure& old = source.structure;
  const Axis& axis = old[number];
  const AxisSet rows = old.parents(only(axis.id));
  std::vector<int64_t> rest = old.tabulate(rows, axis.length);
  std::vector<int64_t> wrapped(rest.size());
  std::vector<int64_t> coordinates;
  const bool is_read = contains(old.parents(old.ids()) | source.metadata.placed_axes(), axis.id);
  for (size_t row = 0; row < rest.size(); ++row) {
    const int64_t length = rest[row];
    if (length == 0) continue;
    wrapped[row] = shift % length + (shift % length < 0 ? length : 0);
    rest[row] -= wrapped[row];
    for (int64_t i = 0; is_read && i < length; ++i) coordinates.push_back((i + rest[row]) % length);
  }
  const tensor::Formula coordinate = is_read ? old.lookup(rows | only(axis.id), std::move(coordinates)) : 0;
  const Layout bare{old, 0, source.metadata};
  ViewBuilder view(bare);
  for (const Axis& one : old) {
    view.keep(one);
    if (one.id == axis.id) view.express(axis.id, coordinate);
  }
  Layout moved = view.finish();
  return {contiguous_layout(std::move(moved.structure), std::move(moved.metadata)),
          old.lookup(rows, std::move(wrapped)), old.lookup(rows, std::move(rest))};
}

Tensor Tensor::roll(int64_t shift, int axis) const {
  const int number = normalize_axis(axis, ndim());
  const Layout source{layout_of(*this).structure, layout_of(*this).offset, {}};
  tensor::Rolled plan = rolled(layout_of(*this), shift, number);
  const Layout target{plan.layout.structure, plan.layout.offset, {}};
  Tensor result = allocate_tensor(dtype_, std::move(plan.layout));
  const auto copy_part = [&](const Formula& to, const Formula& from, const Formula& length) {
    const Layout part = sliced_rows(source, number, from, length);
    copy_elements(part.structure, {result.data_.get(), dtype_, sliced_rows(target, number, to, length).offset},
                  {data_.get(), dtype_, part.offset});
  };
  copy_part(0, plan.rest, plan.wrapped);
  copy_part(plan.wrapped, 0, plan.rest);
  return result;
}

std::vector<Tensor> split(const Tensor& x, int64_t sections, int axis) {
  if (sections < 1) fail(ErrorKind::value, "expected at least 1 section, got {}", sections);
  const Structure& structure = layout_of(x).structure;
  const int number = normalize_axis(axis, x.ndim());
  const AxisSet rows = structure.parents(tensor::only(structure[number].id));
  std::vector<int64_t> lengths = structure.tabulate(rows, structure[number].length);
  for (int64_t row = 0; row < std::ssize(lengths); ++row) {
    if (lengths[row] % sections != 0) {
      fail(ErrorKind::value, "cannot split axis {}, of length {}{}, into {} equal sections", number, lengths[row],
           row_text(structure, rows, row), sections);
    }
    lengths[row] /= sections;
  }
  const Formula length = structure.lookup(rows, std::move(lengths));
  std::vector<Tensor> parts;
  parts.reserve(sections);
  for (int64_t index = 0; index < sections; ++index) {
    parts.push_back(view_of(x, sliced_rows(layout_of(x), number, length.times(index), length)));
  }
  return parts;
}

std::vector<Tensor> split(const Tensor& x, const std::vector<int64_t>& positions, int axis) {
  std::vector<Tensor> parts;
  for (size_t index = 0; index <= positions.size(); ++index) {
    Slice slice;
    if (index > 0) slice.start = positions[index - 1];
    if (index < positions.size()) slice.stop = positions[index];
    parts.push_back(index_axes(x, std::span(&axis, 1), x.ndim(), slice));
  }
  return parts;
}

Tensor expand_dims(const Tensor& x, const std::vector<int>& axes) {
  return index_axes(x, axes, x.ndim() + static_cast<int>(axes.size()), newaxis);
}

Tensor moveaxis(const Tensor& x, const std::vector<int>& source, const std::vector<int>& destination) {
  if (source.size() != destination.size()) {
    fail(ErrorKind::value, "expected a destination for each of the axes {}, got {}", tensor::numbers_text(source),
         tensor::numbers_text(destination));
  }
  constexpr int open = -1;
  const std::vector<int> moved = axis_numbers(source, x.ndim());
  const std::vector<int> places = axis_numbers(destination, x.ndim());
  std::vector<int> order(x.ndim(), open);
  for (size_t index = 0; index < moved.size(); ++index) order[places[index]] = moved[index];
  for (int number = 0; number < x.ndim(); ++number) {
    if (std::count(moved.begin(), moved.end(), number) == 0) *std::find(order.begin(), order.end(), open) = number;
  }
  return x.permute(order);
}

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const Structure& old = layout_of(x).structure;
  const int added = static_cast<int>(shape.size()) - old.rank();
  Structure target;
  AxisSet taken = old.ids();
  AxisSet repeated = 0;
  Dims regular{itemsize(x.dtype())};
  for (int number = 0; added >= 0 && number < std::ssize(shape); ++number) {
    const std::optional<int64_t> length = shape[number];
    if (length ? *length < 0 : number < added) {
      fail(ErrorKind::value, "expected a length of at least 0 to broadcast axis {} to, got {}", number,
           length ? std::to_string(*length) : "None");
    }
    regular.push_back(length.value_or(1));
    const Axis own = number < added ? Axis{tensor::take_free_id(taken), 1} : old[number - added];
    target.push_back({own.id, length ? *length : own.length.at_origin_of(repeated)});
    const std::optional<Structure> alone =
        number < added ? std::nullopt : try_arrange(old, std::vector{number - added});
    if (length && alone && (*alone)[0].length == 1) repeated |= tensor::only(own.id);
  }
  // Both throw if the size overflows.
  element_count(regular);
  target.count(target.ids());
  return tensor::Access::make(tensor::Access::data(x), x.dtype(), stretched(layout_of(x), target), false);
}

Tensor from_padded(const Tensor& padded, const Tensor& lengths, const UnpadOptions& options) {
  const Structure& rows = layout_of(lengths).structure;
  const int number = options.axis ? normalize_axis(*options.axis, padded.ndim()) : rows.rank();
  const auto fail_shapes = [&] {
    fail(ErrorKind::value, "expected lengths over the axes before axis {} of shape {}, got shape {}", number,
         layout_of(padded).structure.text(), rows.text());
  };
  if (number >= padded.ndim() || rows.rank() > number) fail_shapes();
  Layout layout = layout_of(padded);
  for (int row_axis = 0; row_axis < rows.rank(); ++row_axis) {
    if (!compare_lengths(layout.structure.leading(row_axis + 1), rows.leading(row_axis + 1))) continue;
    if (row_axis == 0) fail_shapes();
    layout =
        unpadded(layout, row_axis, row_axis, rows.tabulate(rows.ids(0, row_axis), rows[row_axis].length), options.side);
  }
  return view_of(padded,
                 unpadded(layout, number, rows.rank(), tensor::read_integers(lengths, "lengths"), options.side));
}

}  // namespace serrate
