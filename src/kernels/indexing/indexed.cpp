#include "kernels/indexing/indexed.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <optional>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "kernels/loop.h"

namespace serrate::kernels {
namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 15;

/// Writes the offset of each position of a shape, in row-major order.
void fill_grid(int64_t* out, const Dims& shape, const Dims& strides) {
  if (element_count(shape) == 0) return;
  out[0] = 0;
  int64_t filled = 1;
  for (size_t axis = shape.size(); axis-- > 0; filled *= shape[axis]) {
    for (int64_t position = 1; position < shape[axis]; ++position) {
      const int64_t shift = position * strides[axis];
      for (int64_t k = 0; k < filled; ++k) out[position * filled + k] = out[k] + shift;
    }
  }
}

template <bool Adds>
void offset_run(std::byte* const* data, const int64_t* steps, int64_t count, int64_t axis, int64_t length,
                int64_t stride) {
  auto* out = reinterpret_cast<int64_t*>(data[0]);
  const auto* indices = reinterpret_cast<const int64_t*>(data[1]);
  const int64_t out_step = steps[0];
  const int64_t step = steps[1];
  for (int64_t k = 0; k < count; ++k) {
    const int64_t index = indices[k * step];
    const int64_t position = index < 0 ? index + length : index;
    if (static_cast<uint64_t>(position) >= static_cast<uint64_t>(length)) [[unlikely]] {
      fail(ErrorKind::index, "index {} is out of range for axis {} of length {}", +index, +axis, +length);
    }
    out[k * out_step] = (Adds ? out[k * out_step] : 0) + position * stride;
  }
}

/// Sets the offsets to those of an index, or adds these to them.
void apply_index(const Strided& offsets, const AxisIndex& index, const Dims& shape, bool adds) {
  Strided positions = index.positions;
  Bytes widened;
  if (positions.dtype != DType::int64) {
    widened = allocate(checked_multiply(element_count(positions.shape), sizeof(int64_t)));
    positions = contiguous(widened.get(), DType::int64, positions.shape);
    copy(positions, index.positions);
  }
  const int64_t stride = element_count(std::span(shape).subspan(index.axis + 1));
  const auto run = adds ? offset_run<true> : offset_run<false>;
  const std::array<const Strided*, 2> operands = {&offsets, &positions};
  for_each_run(operands, [&](std::byte* const* data, const int64_t* steps, int64_t count) {
    run(data, steps, count, index.axis, shape[index.axis], stride);
  });
}

/// How far a block moves for one step along the outer axes, the points and the inner axes.
struct Steps {
  int64_t outer;
  int64_t point;
  int64_t inner;
};

/// The one stride with which some axes of `shape` go through a block that broadcasts to it, if there is one.
std::optional<int64_t> merged_stride(const Strided& block, const Dims& shape, size_t first, size_t count) {
  std::optional<int64_t> merged;
  int64_t passed = 1;
  for (size_t axis = first + count; axis-- > first; passed *= shape[axis]) {
    if (shape[axis] == 1) continue;
    const int64_t own = static_cast<int64_t>(axis) + std::ssize(block.shape) - std::ssize(shape);
    const int64_t stride = own < 0 || block.shape[own] == 1 ? 0 : block.strides[own];
    if (merged && stride != *merged * passed) return std::nullopt;
    merged = merged.value_or(stride);
  }
  return merged.value_or(0);
}

std::optional<Steps> steps_of(const Strided& block, const Dims& shape, size_t place, size_t outer, size_t points) {
  const auto outer_step = merged_stride(block, shape, place == 0 ? points : 0, outer);
  const auto point_step = merged_stride(block, shape, place, points);
  const auto inner_step = merged_stride(block, shape, outer + points, shape.size() - outer - points);
  if (!outer_step || !point_step || !inner_step) return std::nullopt;
  return Steps{*outer_step, *point_step, *inner_step};
}

/// The writes for one position of the outer axes. Only the points whose offsets lie in `low..high` are written.
struct Writes {
  std::byte* out;
  const std::byte* values;
  const int64_t* offsets;
  int64_t count;
  int64_t inner;
  Steps steps;
  int64_t low;
  int64_t high;
};

template <class T, Update Kind>
T updated(T old, T value) {
  if constexpr (Kind == Update::replace) {
    return value;
  } else if constexpr (Kind == Update::min || Kind == Update::max) {
    const auto a = static_cast<Computed<T>>(old);
    const auto b = static_cast<Computed<T>>(value);
    return (Kind == Update::min ? b < a : a < b) || std::not_equal_to<>()(b, b) ? value : old;
  } else {
    using Number = std::conditional_t<std::is_integral_v<T>, uint64_t, Computed<T>>;
    const auto a = static_cast<Number>(old);
    const auto b = static_cast<Number>(value);
    return static_cast<T>(Kind == Update::add ? a + b : a * b);
  }
}

template <class T, Update Kind>
void write_points(const Writes writes) {
  auto* out = reinterpret_cast<T*>(writes.out);
  const auto* values = reinterpret_cast<const T*>(writes.values);
  if (writes.inner == 1) {
    for (int64_t point = 0; point < writes.count; ++point) {
      T& target = out[writes.offsets[point]];
      target = updated<T, Kind>(target, values[point * writes.steps.point]);
    }
    return;
  }
  for (int64_t point = 0; point < writes.count; ++point) {
    const int64_t offset = writes.offsets[point];
    if (offset < writes.low || offset >= writes.high) continue;
    T* __restrict target = out + offset;
    const T* __restrict source = values + point * writes.steps.point;
    for (int64_t k = 0; k < writes.inner; ++k) target[k] = updated<T, Kind>(target[k], source[k * writes.steps.inner]);
  }
}

using Writer = void (*)(Writes);

Writer writer_for(DType dtype, Update update) {
  if (update == Update::replace) {
    return dispatch_size(dtype, []<class T>() -> Writer { return write_points<T, Update::replace>; });
  }
  if (dtype == DType::boolean && update == Update::add) update = Update::max;
  if (dtype == DType::boolean && update == Update::multiply) update = Update::min;
  return dispatch(dtype, [&]<class Element>() -> Writer {
    using T = std::conditional_t<std::is_same_v<Element, bool>, uint8_t, Element>;
    // Sums and products that wrap round have the same bits with either sign.
    using Bits = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
    switch (update) {
      case Update::add: return write_points<Bits, Update::add>;
      case Update::multiply: return write_points<Bits, Update::multiply>;
      case Update::min: return write_points<T, Update::min>;
      default: return write_points<T, Update::max>;
    }
  });
}

}  // namespace

Selection::Selection(const Dims& shape, std::span<const AxisIndex> indices, const Dims& points)
    : points_(points), offsets_(allocate(checked_multiply(element_count(points), sizeof(int64_t)))) {
  const Dims strides = contiguous_strides(shape);
  Dims outer_strides;
  size_t next = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (next == indices.size()) {
      inner_shape_.push_back(shape[axis]);
    } else if (indices[next].axis == static_cast<int64_t>(axis)) {
      apply_index(contiguous(offsets(), DType::int64, points), indices[next], shape, next > 0);
      ++next;
    } else {
      outer_shape_.push_back(shape[axis]);
      outer_strides.push_back(strides[axis]);
    }
  }
  if (indices.empty()) std::fill_n(reinterpret_cast<int64_t*>(offsets_.get()), element_count(points), 0);
  if (element_count(shape) == 0) return;
  outer_offsets_.resize(element_count(outer_shape_));
  fill_grid(outer_offsets_.data(), outer_shape_, outer_strides);
}

Selection::Selection(const Dims& shape, const AxisIndex& index)
    : points_(index.positions.shape),
      outer_offsets_{0},
      offsets_(allocate(checked_multiply(element_count(points_), sizeof(int64_t)))) {
  Dims strides = contiguous_strides(shape);
  strides[index.axis] = 0;
  const Strided offsets = contiguous(offsets_.get(), DType::int64, points_);
  fill_grid(offsets.as<int64_t>(), points_, strides);
  apply_index(offsets, index, shape, true);
}

Dims Selection::selected_shape(size_t place) const {
  Dims shape;
  for (const Dims* part :
       {place == 0 ? &points_ : &outer_shape_, place == 0 ? &outer_shape_ : &points_, &inner_shape_}) {
    for (const int64_t length : *part) shape.push_back(length);
  }
  return shape;
}

void Selection::take(const Strided& out, const Strided& data, size_t place) const {
  if (element_count(out.shape) == 0) return;
  const Steps steps = *steps_of(out, out.shape, place, outer_shape_.size(), points_.size());
  const int64_t count = element_count(points_);
  const int64_t inner = element_count(inner_shape_);
  dispatch_size(data.dtype, [&]<class T>() {
    parallel_for(std::ssize(outer_offsets_) * count, grain / inner, [&](int64_t begin, int64_t end) {
      for (int64_t outer = begin / count; outer * count < end; ++outer) {
        T* target = out.as<T>() + outer * steps.outer;
        const T* source = data.as<T>() + outer_offsets_[outer];
        const int64_t last = std::min(end - outer * count, count);
        for (int64_t point = std::max<int64_t>(begin - outer * count, 0); point < last; ++point) {
          if (inner == 1) {
            target[point * steps.point] = source[offsets()[point]];
          } else {
            std::memcpy(target + point * steps.point, source + offsets()[point], inner * sizeof(T));
          }
        }
      }
    });
  });
}

void Selection::put(const Strided& out, const Strided& data, const Strided& values, size_t place, Update update) const {
  copy(out, data);
  const Dims shape = selected_shape(place);
  if (element_count(shape) == 0) return;
  const int64_t size = itemsize(out.dtype);
  Strided source = values;
  Bytes spread;
  if (!steps_of(source, shape, place, outer_shape_.size(), points_.size())) {
    spread = allocate(checked_multiply(element_count(shape), size));
    source = contiguous(spread.get(), values.dtype, shape);
    copy(source, values);
  }
  const Steps steps = *steps_of(source, shape, place, outer_shape_.size(), points_.size());
  const int64_t count = element_count(points_);
  const int64_t inner = element_count(inner_shape_);
  const Writer writer = writer_for(out.dtype, update);
  const auto write = [&](int64_t outer, int64_t low, int64_t high) {
    writer({out.data + outer_offsets_[outer] * size, source.data + outer * steps.outer * size, offsets(), count, inner,
            steps, low, high});
  };
  // Threads share out the places that are written, never the points, so each place sees its updates in order.
  const int64_t total = element_count(out.shape);
  constexpr int64_t long_row = 16;
  if (outer_offsets_.size() == 1 && inner >= long_row && count * inner >= 2 * grain) {
    return parallel_for(total, inner, [&](int64_t low, int64_t high) { write(0, low, high); });
  }
  parallel_for(std::ssize(outer_offsets_), grain / (count * inner), [&](int64_t begin, int64_t end) {
    for (int64_t outer = begin; outer < end; ++outer) write(outer, 0, total);
  });
}

void whole_numbers(const Strided& out, const Strided& x) {
  dispatch_float(x.dtype, [&]<class T>() {
    parallel_for(element_count(x.shape), grain, [&](int64_t begin, int64_t end) {
      const T* in = x.as<T>();
      auto* wholes = out.as<int64_t>();
      for (int64_t k = begin; k < end; ++k) {
        const auto value = static_cast<Computed<T>>(in[k]);
        const bool fits = value > -0x1p63F && value < 0x1p63F;
        wholes[k] = fits ? static_cast<int64_t>(value) : 0;
        if (static_cast<Computed<T>>(wholes[k]) != value) [[unlikely]] {
          fail(ErrorKind::index, "expected a whole number within int64 as an index, got {}", +value);
        }
      }
    });
  });
}

}  // namespace serrate::kernels
