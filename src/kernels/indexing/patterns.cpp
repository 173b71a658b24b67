#include "kernels/indexing/patterns.h"

#include <algorithm>
#include <cstring>

#include "base/types.h"

namespace serrate::kernels {

void fill_range(const Strided& out, const Strided& start, const Strided& step) {
  dispatch(out.dtype, [&]<class T>() {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, Computed<T>>;
    const auto first = static_cast<Wide>(*start.as<T>());
    const auto distance = static_cast<Wide>(*step.as<T>());
    T* values = out.as<T>();
    for (int64_t k = 0, count = out.shape[0]; k < count; ++k) {
      values[k] = static_cast<T>(first + static_cast<Wide>(k) * distance);
    }
  });
}

void keep_triangle(const Strided& out, int64_t diagonal, bool upper) {
  const int64_t rows = out.shape[1];
  const int64_t columns = out.shape[2];
  const int64_t size = itemsize(out.dtype);
  if (columns == 0) return;
  diagonal = std::clamp(diagonal, -rows, columns);
  for (int64_t row = 0; row < out.shape[0] * rows; ++row) {
    const int64_t edge = std::clamp<int64_t>(row % rows + diagonal + (upper ? 0 : 1), 0, columns);
    std::memset(out.data + (row * columns + (upper ? 0 : edge)) * size, 0, (upper ? edge : columns - edge) * size);
  }
}

}  // namespace serrate::kernels
