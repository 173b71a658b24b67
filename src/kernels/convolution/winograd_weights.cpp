#include "kernels/convolution/winograd_weights.h"

#include <array>
#include <cstring>

namespace serrate::kernels {
namespace {

std::array<double, 4> weight_terms(double a, double b, double c) { return {a, (a + b + c) / 2, (a - b + c) / 2, c}; }

void write_terms(float* out, int64_t term_stride, const float* taps) {
  const auto line = [&](int64_t y) { return weight_terms(taps[3 * y], taps[3 * y + 1], taps[3 * y + 2]); };
  const std::array<std::array<double, 4>, 3> lines = {line(0), line(1), line(2)};
  for (int64_t x = 0; x < 4; ++x) {
    const std::array<double, 4> values = weight_terms(lines[0][x], lines[1][x], lines[2][x]);
    for (int64_t y = 0; y < 4; ++y) out[(y * 4 + x) * term_stride] = static_cast<float>(values[y]);
  }
}

}  // namespace

WinogradWeights::WinogradWeights(const Convolution& shape, const float* weights, int64_t vectors, int64_t lanes)
    : depth(shape.axes[0].taps * shape.in_channels),
      columns(shape.out_channels),
      padded_columns(round_up(columns, lanes)),
      width(vectors * lanes) {
  const int64_t size = terms * depth * padded_columns * int64_t{sizeof(float)};
  data = allocate(size);
  std::memset(data.get(), 0, size);
  for (int64_t panel = 0; panel < panels(); ++panel) {
    const int64_t first = panel * width;
    for (int64_t row = 0; row < depth; ++row) {
      const int64_t within = row % shape.in_channels * shape.axes[0].taps + row / shape.in_channels;
      float* out = of(panel, 0) + row * width_of(panel);
      for (int64_t column = 0; column < std::min(width, columns - first); ++column) {
        write_terms(out + column, depth * width_of(panel), weights + ((first + column) * depth + within) * 9);
      }
    }
  }
}

}  // namespace serrate::kernels
