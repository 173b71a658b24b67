#include "kernels/convolution/word_image.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "kernels/convolution/receptive_fields.h"

namespace serrate::kernels {
namespace {

constexpr int64_t line_words = 16;

/// The phases along one axis. Tap `k` reads phase `k % size`, from place `k / size * shift` on.
struct AxisPhases {
  explicit AxisPhases(const ConvolutionAxis& axis) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    int64_t size = std::min(axis.taps, axis.stride / common);
    shift = axis.dilation / common;
    // Where most of a shared line would be dropped, each tap has its own.
    if ((axis.taps - 1) / size * shift > axis.out) size = axis.taps;
    const int64_t length = axis.out + (axis.taps - 1) / size * shift;
    for (int64_t tap = 0; tap < size; ++tap) {
      const int64_t start = tap * axis.dilation - axis.before;
      list.push_back({start, axis.stride, length, axis.in, steps_within(start, axis.stride, length, axis.in)});
    }
  }

  int64_t size() const { return std::ssize(list); }
  int64_t length() const { return list[0].length; }

  std::vector<PhaseAxis> list;
  int64_t shift;
};

}  // namespace

WordImage::WordImage(const Convolution& shape, int64_t group, int64_t lanes, int64_t vectors) : lanes_(lanes) {
  std::array<ConvolutionAxis, 3> axes = shape.axes;
  // Without channels there is nothing to read, however many taps there are.
  if (is_pointwise(shape) || shape.in_channels == 0) axes = {{{}, {}, {shape.out_places(), shape.out_places()}}};
  const std::array<AxisPhases, 3> along = {AxisPhases(axes[0]), AxisPhases(axes[1]), AxisPhases(axes[2])};
  for (const PhaseAxis& depth : along[0].list) {
    for (const PhaseAxis& height : along[1].list) {
      for (const PhaseAxis& width : along[2].list) phases_.push_back({depth, height, width});
    }
  }
  const int64_t words = divide_up(shape.in_channels, group);
  const int64_t places = checked_multiply(along[0].length(), checked_multiply(along[1].length(), along[2].length()));
  planes_ = words * std::ssize(phases_);
  // An odd number of lines spreads the planes over the cache's sets.
  plane_stride_ = (divide_up(places + lanes, line_words) | 1) * line_words;

  const int64_t count = axes[0].taps * axes[1].taps * axes[2].taps;
  offsets_.resize(words * count);
  for (int64_t tap = 0; tap < count; ++tap) {
    const std::array taps = {tap / axes[2].taps / axes[1].taps, tap / axes[2].taps % axes[1].taps, tap % axes[2].taps};
    int64_t phase = 0;
    int64_t place = 0;
    for (size_t axis = 0; axis < 3; ++axis) {
      phase = phase * along[axis].size() + taps[axis] % along[axis].size();
      place = place * along[axis].length() + taps[axis] / along[axis].size() * along[axis].shift;
    }
    for (int64_t word = 0; word < words; ++word) {
      offsets_[word * count + tap] = checked_multiply(word * std::ssize(phases_) + phase, plane_stride_) + place;
    }
  }
  list_runs(axes, vectors);
}

void WordImage::list_runs(const std::array<ConvolutionAxis, 3>& axes, int64_t most_vectors) {
  const int64_t width = axes[2].out;
  const int64_t lines = axes[0].out * axes[1].out;
  const auto start_of = [&](int64_t line) {
    return (line / axes[1].out * phases_[0][1].length + line % axes[1].out) * phases_[0][2].length;
  };
  vectors_ = divide_up(start_of(lines - 1) + width, lanes_);
  const int64_t count = divide_up(vectors_, most_vectors);
  panel_runs_ = {0};
  for (int64_t index = 0, line = 0; index < count; ++index) {
    const Interval vectors = share(vectors_, index, count);
    const Interval places{vectors.begin * lanes_, vectors.end * lanes_};
    for (; line < lines; ++line) {
      const int64_t start = start_of(line);
      const Interval part{std::max(start, places.begin), std::min(start + width, places.end)};
      if (part.size() > 0) runs_.push_back({part.begin - places.begin, line * width + part.begin - start, part.size()});
      if (start + width > places.end) break;
    }
    panel_runs_.push_back(runs_.size());
  }
}

PlacePanel WordImage::panel(int64_t index) const {
  const Interval vectors = share(vectors_, index, panels());
  return {vectors.begin * lanes_, vectors.size(),
          std::span(runs_).subspan(panel_runs_[index], panel_runs_[index + 1] - panel_runs_[index])};
}

}  // namespace serrate::kernels
