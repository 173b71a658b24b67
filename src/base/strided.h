#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/dims.h"
#include "serrate/dtype.h"

namespace serrate {

/// A rectangular block of elements that someone else owns. Strides count elements, and may be zero or negative.
struct Strided {
  std::byte* data = nullptr;
  DType dtype = DType::float32;
  Dims shape;
  Dims strides;

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }
};

/// A row-major block. Kernels write only to the parameters that they call `out`, so this takes inputs too.
inline Strided contiguous(const void* data, DType dtype, std::span<const int64_t> shape) {
  return {static_cast<std::byte*>(const_cast<void*>(data)), dtype, Dims(shape), contiguous_strides(shape)};
}

}  // namespace serrate
