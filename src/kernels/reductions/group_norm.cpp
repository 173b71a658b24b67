#include "kernels/reductions/group_norm.h"

#include <cmath>
#include <vector>

#include "base/parallel.h"
#include "kernels/computed.h"
#include "kernels/copy.h"

namespace serrate::kernels {
namespace {

constexpr int64_t thread_elements = 1 << 14;

std::vector<double> for_each_channel(const Strided& given, int64_t channels, double fallback) {
  std::vector<double> values(channels, fallback);
  if (given.data == nullptr) return values;
  const int64_t count = element_count(given.shape);
  copy(contiguous(values.data(), DType::float64, Dims{count, channels / count}),
       {given.data, given.dtype, {count, channels / count}, {1, 0}});
  return values;
}

void normalize_doubles(const GroupNorm& norm, double* out, const double* x, const double* scale, const double* shift) {
  const int64_t width = norm.channels / norm.groups;
  const int64_t size = width * norm.places;
  parallel_for(norm.batch * norm.groups, thread_elements / size, [&](int64_t begin, int64_t end) {
    for (int64_t group = begin; group < end; ++group) {
      const double* values = x + group * size;
      double mean = 0;
      double squares = 0;
      for (int64_t k = 0; k < size; ++k) mean += values[k];
      mean /= static_cast<double>(size);
      for (int64_t k = 0; k < size; ++k) squares += (values[k] - mean) * (values[k] - mean);
      const double factor = 1 / std::sqrt(squares / static_cast<double>(size) + norm.epsilon);
      for (int64_t plane = group * width; plane < (group + 1) * width; ++plane) {
        const int64_t channel = plane % norm.channels;
        for (int64_t k = plane * norm.places; k < (plane + 1) * norm.places; ++k) {
          out[k] = (x[k] - mean) * factor * scale[channel] + shift[channel];
        }
      }
    }
  });
}

}  // namespace

void group_norm(const GroupNorm& norm, const Strided& out, const Strided& x, const Strided& scale,
                const Strided& shift) {
  if (element_count(out.shape) == 0) return;
  const std::vector<double> scales = for_each_channel(scale, norm.channels, 1);
  const std::vector<double> shifts = for_each_channel(shift, norm.channels, 0);
  if (out.dtype == DType::float64) {
    return normalize_doubles(norm, out.as<double>(), x.as<double>(), scales.data(), shifts.data());
  }
  const Converted values = Converted::input(x, DType::float32);
  const Converted result = Converted::output(out, DType::float32);
  group_norm(norm, {result.block().as<float>(), values.block().as<float>()},
             {{scales.begin(), scales.end()}, {shifts.begin(), shifts.end()}});
  result.store();
}

}  // namespace serrate::kernels
