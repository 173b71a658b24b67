#include "kernels/bfloat16/winograd_lines.h"

#include <algorithm>

namespace serrate::kernels {
namespace {

/// A bit for each of the 4 places from `first` on that lies in the input.
unsigned inside(int64_t first, int64_t length) {
  return 15U << std::clamp<int64_t>(-first, 0, 4) & 15U >> std::clamp<int64_t>(first + 4 - length, 0, 4);
}

}  // namespace

std::optional<WinogradLines> WinogradLines::of(const Convolution& shape) {
  const auto is_dense = [](const ConvolutionAxis& axis) { return axis.stride == 1 && axis.dilation == 1; };
  const auto& [first, second, third] = shape.axes;
  if (shape.is_transposed || shape.groups != 1 || !std::ranges::all_of(shape.axes, is_dense) || second.taps != 3) {
    return std::nullopt;
  }
  if (first.taps == 3) {
    const int64_t pitch = std::max({third.in + third.before, third.out + third.taps - 1 - third.before, third.out});
    return WinogradLines{shape.batch, shape.in_channels, shape.out_channels, first, second, third, pitch};
  }
  if (third.taps != 3 || first.taps != 1 || first.before != 0 || first.in != first.out) return std::nullopt;
  return WinogradLines{shape.batch * first.in, shape.in_channels, shape.out_channels, second, third, {}, 1};
}

void WinogradLines::list(std::vector<Stretch>& stretches, Interval rows) const {
  const int64_t columns = divide_up(across.out, 2);
  const int64_t strips = divide_up(down.out, 2);
  const int64_t patch = rows.begin / pitch;
  int64_t place = rows.begin % pitch;
  int64_t x = patch % columns * 2;
  int64_t y = patch / columns % strips * 2;
  int64_t image = patch / columns / strips;
  stretches.clear();
  for (int64_t row = 0; row < rows.size(); place = 0) {
    const int64_t count = std::min(pitch - place, rows.size() - row);
    const int64_t leading = std::clamp<int64_t>(line.before - place, 0, count);
    const int64_t first = place + leading - line.before;
    const int64_t top = y - down.before;
    const int64_t left = x - across.before;
    const unsigned heights = inside(top, down.in);
    const unsigned spread = (heights & 1U) | (heights & 2U) << 3 | (heights & 4U) << 6 | (heights & 8U) << 9;
    stretches.push_back({.row = row,
                         .leading = leading,
                         .reading = image < images ? std::clamp<int64_t>(line.in - first, 0, count - leading) : 0,
                         .rows = count,
                         .writing = image < images ? std::clamp<int64_t>(line.out - place, 0, count) : 0,
                         .in = (((image * down.in + top) * across.in + left) * line.in + first) * in_channels,
                         .out = (((image * down.out + y) * across.out + x) * line.out + place) * out_channels,
                         .inside = spread * inside(left, across.in),
                         .has_right = x + 1 < across.out,
                         .has_below = y + 1 < down.out});
    row += count;
    if ((x += 2) < across.out) continue;
    x = 0;
    if ((y += 2) < down.out) continue;
    y = 0;
    ++image;
  }
}

}  // namespace serrate::kernels
