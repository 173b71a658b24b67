#pragma once

// How the bfloat16 form of Winograd's method sees a convolution.
//
// The patches lie over two axes, *down* and *across*. In a volume these are the first two, and the last is the *line*,
// along which the kernel slides as usual. In an image a line is one pixel. A line has no gaps in memory, so a patch
// reads 16 plain runs and writes 4, whatever the number of channels.
//
// Each term of all patches is one matrix, whose rows are the places of their lines, one line after another. With lines
// of 3 places, 3 taps and padding of 1:
//
//     term rows    0  a0 a1 a2  0  b0 b1 b2  0        the zeros are padding, which two lines share
//     result rows  a0 a1 a2  -  b0 b1 b2  -           row k reads term rows k to k + 2, and - is dropped

#include <optional>
#include <vector>

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// Some rows that belong to one patch.
struct Stretch {
  /// The first, counted from the first that was asked for.
  int64_t row;
  /// Its term rows: some of padding, some that read the input, and the rest padding again.
  int64_t leading;
  int64_t reading;
  int64_t rows;
  /// How many of its first rows are results.
  int64_t writing;
  /// Where the patch's first line is read and first written, in elements.
  int64_t in;
  int64_t out;
  /// Bit `4 * down + across` for each of its lines that lies in the input.
  unsigned inside;
  bool has_right;
  bool has_below;
};

struct WinogradLines {
  /// Nothing unless two axes have a dense kernel of 3, and the rest can be the line.
  static std::optional<WinogradLines> of(const Convolution& shape);

  int64_t rows_in_image() const { return divide_up(down.out, 2) * divide_up(across.out, 2) * pitch; }
  int64_t rows() const { return images * rows_in_image(); }
  /// Replaces the stretches by those of some rows. Rows past the last are padding.
  void list(std::vector<Stretch>& stretches, Interval rows) const;

  int64_t images;
  int64_t in_channels;
  int64_t out_channels;
  ConvolutionAxis down;
  ConvolutionAxis across;
  ConvolutionAxis line;
  /// Rows for each patch.
  int64_t pitch;
};

}  // namespace serrate::kernels
