#include "kernels/reductions/log_sums.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <type_traits>

#include "base/types.h"
#include "kernels/reductions/lines.h"
#include "kernels/reductions/order.h"

namespace serrate::kernels {
namespace {

/// log(exp(a) + exp(b)). It is NaN if either is.
double log_add_exp(double a, double b) {
  // The difference of two equal infinities would be NaN.
  if (a == b) return a + std::numbers::ln2;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace

void log_cumsum_exp(const Blocks& out, const Blocks& x) {
  dispatch(x.dtype, [&]<class T>() {
    if constexpr (!std::is_integral_v<T>) {
      for_line_ranges(x, [&](int64_t begin, int64_t end) {
        for (int64_t index = begin; index < end; ++index) {
          const Line<T> totals(out, index);
          const Line<T> line(x, index);
          double total = -HUGE_VAL;
          for (int64_t k = 0; k < line.length; ++k) {
            total = log_add_exp(total, value_of(line[k]));
            totals[k] = static_cast<T>(total);
          }
        }
      });
    }
  });
}

}  // namespace serrate::kernels
