#pragma once

// The C library's vector forms of the transcendental functions, which are within 4 units in the last place.

#include <cstddef>
#include <cstdint>

#include "kernels/elementwise/elementwise.h"

namespace serrate::kernels {

struct LibraryRun {
  void operator()(std::byte* out, const std::byte* x, int64_t count) const { loop(function, out, x, count * size); }

  void (*loop)(void* function, std::byte* out, const std::byte* x, int64_t bytes) = nullptr;
  void* function = nullptr;
  int64_t size = 0;
};

/// Null where this system has none. glibc on x86-64 has all of them from version 2.35 on.
const LibraryRun* library_run(Unary function, DType dtype);

}  // namespace serrate::kernels
