#include "kernels/indexing/gather.h"

#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/copy.h"

namespace serrate::kernels {
namespace {

/// Bytes that are worth a thread.
constexpr int64_t grain = 1 << 16;

/// Indices as int64, converted if they must be.
class Indices {
 public:
  explicit Indices(const Strided& indices) : values_(indices.as<int64_t>()) {
    if (indices.dtype == DType::int64) return;
    memory_ = allocate(element_count(indices.shape) * int64_t{sizeof(int64_t)});
    copy(contiguous(memory_.get(), DType::int64, indices.shape), indices);
    values_ = reinterpret_cast<const int64_t*>(memory_.get());
  }

  int64_t position(int64_t item, int64_t axis, int64_t length) const {
    const int64_t index = values_[item];
    if (index < -length || index >= length) {
      fail(ErrorKind::index, "index {} is out of range for axis {} of length {}", index, axis, length);
    }
    return index < 0 ? index + length : index;
  }

 private:
  Bytes memory_;
  const int64_t* values_;
};

int64_t count_between(const Dims& shape, size_t begin, size_t end) {
  return element_count(std::span(shape).subspan(begin, end - begin));
}

/// Fills `out` with `count` slices of `length` elements, each from the element offset that `source` gives for it.
template <class Source>
void copy_slices(const Strided& out, const Strided& data, int64_t count, int64_t length, const Source& source) {
  dispatch_size(data.dtype, [&]<class T>() {
    parallel_for(count, grain / (length * int64_t{sizeof(T)} + 8), [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const T* slice = data.as<T>() + source(item);
        if (length == 1) {
          out.as<T>()[item] = *slice;
        } else if (length > 0) {
          std::memcpy(out.as<T>() + item * length, slice, length * sizeof(T));
        }
      }
    });
  });
}

}  // namespace

void gather(const Strided& out, const Strided& data, const Strided& indices, int axis) {
  const Indices positions(indices);
  const int64_t count = element_count(indices.shape);
  const int64_t length = data.shape[axis];
  const int64_t inner = count_between(data.shape, axis + 1, data.shape.size());
  const int64_t outer = count_between(data.shape, 0, axis);
  copy_slices(out, data, outer * count, inner, [&](int64_t item) {
    const int64_t block = outer == 1 ? 0 : item / count;
    return (block * length + positions.position(item - block * count, axis, length)) * inner;
  });
}

void gather_elements(const Strided& out, const Strided& data, const Strided& indices, int axis) {
  const Indices positions(indices);
  copy_slices(out, data, element_count(indices.shape), 1, [&](int64_t item) {
    int64_t offset = positions.position(item, axis, data.shape[axis]) * data.strides[axis];
    for (auto other = static_cast<int>(indices.shape.size()) - 1; other >= 0 && item > 0; --other) {
      if (other != axis) offset += item % indices.shape[other] * data.strides[other];
      item /= indices.shape[other];
    }
    return offset;
  });
}

void gather_nd(const Strided& out, const Strided& data, const Strided& indices, int batch_axes) {
  const Indices positions(indices);
  const int64_t depth = indices.shape.back();
  const int64_t per_batch = count_between(indices.shape, batch_axes, indices.shape.size() - 1);
  const int64_t inner = count_between(data.shape, batch_axes + depth, data.shape.size());
  copy_slices(out, data, count_between(data.shape, 0, batch_axes) * per_batch, inner, [&](int64_t item) {
    int64_t slice = batch_axes == 0 ? 0 : item / per_batch;
    for (int64_t k = 0; k < depth; ++k) {
      const int64_t length = data.shape[batch_axes + k];
      slice = slice * length + positions.position(item * depth + k, batch_axes + k, length);
    }
    return slice * inner;
  });
}

}  // namespace serrate::kernels
