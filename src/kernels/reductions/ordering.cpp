#include "kernels/reductions/ordering.h"

#include <algorithm>
#include <functional>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/reductions/lines.h"

namespace serrate::kernels {
namespace {

/// Searches that are worth a thread.
constexpr int64_t grain = 1 << 11;

/// Borrowed memory may spell true as any byte but 0, which a bool must not hold.
template <class T>
using Stored = std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>;

}  // namespace

void search_sorted(int64_t* out, const Strided& sorted, const Strided& values, bool right) {
  const int64_t length = sorted.shape.back();
  const bool has_rows = sorted.shape.size() > 1;
  dispatch(sorted.dtype, [&]<class Element>() {
    using T = Stored<Element>;
    parallel_for(element_count(values.shape), grain, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const T* row = sorted.as<T>() + (has_rows ? item / values.shape.back() * length : 0);
        const auto value = static_cast<Computed<T>>(values.as<T>()[item]);
        // Not std::lower_bound, which is undefined on a row that turns out unsorted.
        int64_t low = 0;
        for (int64_t high = length; low < high;) {
          const int64_t middle = (low + high) / 2;
          const auto found = static_cast<Computed<T>>(row[middle]);
          const bool goes_before = right ? found > value : found >= value;
          low = goes_before ? low : middle + 1;
          high = goes_before ? middle : high;
        }
        out[item] = low;
      }
    });
  });
}

void running_extreme(const Blocks& out, const Blocks& x, bool largest) {
  dispatch(x.dtype, [&]<class Element>() {
    using T = Stored<Element>;
    for_line_ranges(x, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        const Line<int64_t> positions(out, index);
        const Line<T> line(x, index);
        Computed<T> best{};
        for (int64_t k = 0, found = 0; k < line.length; ++k) {
          const auto value = static_cast<Computed<T>>(line[k]);
          if (k == 0 || (largest ? value >= best : value <= best) || std::not_equal_to<>()(value, value)) {
            best = value;
            found = k;
          }
          positions[k] = found;
        }
      }
    });
  });
}

}  // namespace serrate::kernels
