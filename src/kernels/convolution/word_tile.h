#pragma once

// The vector code of integer convolution. Lanes lie along the places of a `WordImage`, and a tile's rows are filters.
// The image's elements are unsigned and the weights' signed, as in integer_tile.h.

#include <cstddef>
#include <cstdint>

#include "kernels/convolution/word_image.h"

namespace serrate::kernels {

/// The channels that share the words of a plane.
struct WordChannels {
  const uint8_t* first;
  int64_t count;
  int64_t stride;
  /// Vectors may read up to here.
  const uint8_t* limit;
  /// The bits to flip in each byte, and the byte that pads before they are flipped.
  uint8_t flip;
  uint8_t padding;
};

/// `weights × image + addends - weight_zeros · (ones × image)` in wrapping int32, for one panel.
struct WordProduct {
  Interval filters;
  PlacePanel panel;
  const int32_t* image;
  std::span<const int64_t> offsets;
  /// A row of words for each filter, and a tile's worth more that can be read.
  const int32_t* weights;
  const int32_t* addends;
  /// Null if all are 0. Otherwise `ones` is a row with a 1 for each channel.
  const int32_t* weight_zeros;
  const int32_t* ones;

  /// Of (filters, places). Int32, or with factors `round(sum * factor) + zero` as bytes from `lowest` up.
  std::byte* out;
  int64_t places;
  const float* factors;
  int zero;
  int lowest;
};

struct WordKernel {
  /// Channels in a word.
  int64_t group;
  int64_t lanes;
  /// Of a tile.
  int64_t rows;
  int64_t vectors;
  void (*fill_plane)(int32_t* out, const Phase& phase, const WordChannels& channels);
  void (*multiply)(const WordProduct&);
};

/// The fastest kernel for this processor, or the one on pairs of int16 that every processor has.
const WordKernel& word_kernel(bool pairs = false);

}  // namespace serrate::kernels
