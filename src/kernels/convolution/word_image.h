#pragma once

// The form in which an integer convolution reads one group of one sample. A 32-bit word holds a few channels of one
// place. The input is padded, and cut into phases that each take every `stride`-th place, so that what any tap reads
// for neighbouring results lies side by side. Results are computed for whole lines of a phase, and the extra ones
// dropped.

#include <array>
#include <span>
#include <vector>

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// What a plane of words holds along one axis: `length` places, `step` apart from `start` on.
struct PhaseAxis {
  int64_t start;
  int64_t step;
  int64_t length;
  /// Of the input, and those of the places that lie in it.
  int64_t in;
  Interval inside;
};
using Phase = std::array<PhaseAxis, 3>;

/// Results that lie side by side both in a panel and in a channel of the output.
struct ResultRun {
  int64_t lane;
  int64_t out;
  int64_t count;
};

/// A few vectors of places in a plane.
struct PlacePanel {
  int64_t first;
  int64_t vectors;
  std::span<const ResultRun> runs;
};

/// The words lie as (word of channels, phase, places).
class WordImage {
 public:
  /// The result is not empty. A word holds `group` channels, and a panel up to `vectors` of `lanes` words.
  WordImage(const Convolution& shape, int64_t group, int64_t lanes, int64_t vectors);

  const std::vector<Phase>& phases() const { return phases_; }
  int64_t planes() const { return planes_; }
  /// In words. It leaves room for a last vector to reach past the places.
  int64_t plane_stride() const { return plane_stride_; }
  /// Where each (word of channels, tap) lies from a result's place.
  std::span<const int64_t> offsets() const { return offsets_; }

  int64_t panels() const { return std::ssize(panel_runs_) - 1; }
  PlacePanel panel(int64_t index) const;

 private:
  void list_runs(const std::array<ConvolutionAxis, 3>& axes, int64_t most_vectors);

  int64_t lanes_;
  std::vector<Phase> phases_;
  int64_t planes_;
  int64_t plane_stride_;
  std::vector<int64_t> offsets_;
  int64_t vectors_ = 0;
  std::vector<ResultRun> runs_;
  /// Where each panel's runs start, and where the last one's end.
  std::vector<size_t> panel_runs_;
};

}  // namespace serrate::kernels
