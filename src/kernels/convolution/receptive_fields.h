#pragma once

// Where the receptive fields of a convolution lie in arrays whose channels come last. A receptive field is the
// places of the input that one place of the result reads.

#include <array>
#include <vector>

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// Whether each place of the result reads the same place of the input, and no other.
bool is_pointwise(const Convolution& shape);

/// The receptive fields of a few tiles, each a few places of the result. A tile may cross rows, planes and samples.
struct FieldTable {
  static constexpr int64_t most_rows = 12;

  /// What each row of a tile reads for one tap, or for several that lie side by side.
  struct Segment {
    std::array<const float*, most_rows> rows;
    int64_t tap;
  };
  struct Tile {
    int64_t rows;
    /// In floats from the start of the result.
    std::array<int64_t, most_rows> places;
    int64_t first_segment;
    int64_t segment_count;
    int64_t taps_in_segment;
  };

  // Only the first `size` tiles count, and the rest of both is room for the next call.
  std::vector<Tile> tiles;
  std::vector<Segment> segments;
  int64_t size = 0;
};

/// Cuts the result into phases, in each of which all places take the same taps. There is one unless the convolution is
/// transposed and has strides.
class ReceptiveFields {
 public:
  ReceptiveFields(const Convolution& shape, const float* x);

  int64_t phases() const { return std::ssize(walks_[0]) * std::ssize(walks_[1]) * std::ssize(walks_[2]); }
  /// No phase has more than the first.
  int64_t places(int64_t phase) const;

  /// Fills the table with some of a phase's places, in tiles of up to `height` rows. Padding reads zeros, and so
  /// do the rows past a tile's own.
  void fill(FieldTable& table, int64_t phase, Interval places, int64_t height) const;

 private:
  struct Tap {
    int64_t index;
    int64_t offset;
  };
  /// One axis of a phase: step `j` writes `out_first + j * out_step`, and reads `j * in_step + offset` for each tap.
  struct Walk {
    int64_t count;
    int64_t out_first;
    int64_t out_step;
    int64_t in_step;
    std::vector<Tap> taps;
  };
  using Phase = std::array<const Walk*, 3>;
  class Cursor;

  static std::vector<Walk> walks_along(const ConvolutionAxis& axis, bool is_transposed);
  Phase find(int64_t phase) const;

  Convolution shape_;
  const float* x_;
  std::array<std::vector<Walk>, 3> walks_;
  std::vector<float> zeros_;
};

}  // namespace serrate::kernels
