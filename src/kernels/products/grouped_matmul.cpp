#include "kernels/products/grouped_matmul.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/fail.h"
#include "base/memory.h"
#include "kernels/products/matmul.h"

namespace serrate::kernels {

void grouped_matmul(const Strided& out, const Strided& x, const Strided& weights, const Strided& groups) {
  std::map<int64_t, std::vector<int64_t>> places;
  for (int64_t place = 0; place < element_count(groups.shape); ++place) {
    const int64_t group = groups.as<int64_t>()[place];
    if (group < 0 || group >= weights.shape[0]) {
      fail(ErrorKind::index, "group {} is out of range for {} groups", group, weights.shape[0]);
    }
    places[group].push_back(place);
  }
  const int64_t depth = weights.shape[1];
  const int64_t columns = weights.shape[2];
  const int64_t row_bytes = depth * itemsize(x.dtype);
  const int64_t result_bytes = columns * itemsize(x.dtype);
  for (const auto& [group, own] : places) {
    const int64_t count = std::ssize(own);
    const Bytes rows = allocate(checked_multiply(count, row_bytes));
    const Bytes results = allocate(count * result_bytes);
    for (int64_t k = 0; k < count; ++k) {
      std::copy_n(x.data + own[k] / groups.shape[1] * row_bytes, row_bytes, rows.get() + k * row_bytes);
    }
    matmul(contiguous(results.get(), x.dtype, Dims{count, columns}),
           contiguous(rows.get(), x.dtype, Dims{count, depth}),
           contiguous(weights.data + group * depth * result_bytes, x.dtype, Dims{depth, columns}));
    for (int64_t k = 0; k < count; ++k) {
      std::copy_n(results.get() + k * result_bytes, result_bytes, out.data + own[k] * result_bytes);
    }
  }
}

}  // namespace serrate::kernels
