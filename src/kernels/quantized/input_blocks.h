#pragma once

// Cuts the result of a convolution into blocks of places that follow each other. The input that a block reads is
// *staged*: copied with its padding into a small array, as unsigned elements. Every place then finds each of its taps
// at the same distance from its own start, and neighbouring taps of a line lie side by side.

#include <array>
#include <vector>

#include "kernels/convolution/convolution.h"

namespace serrate::kernels {

/// Bytes whose channels lie last.
struct ByteImages {
  const uint8_t* data;
  /// One place of padding.
  const uint8_t* padding;
  /// The bits to flip in each byte.
  uint8_t flip;
};

class InputBlocks {
 public:
  /// A block has at most `most_places`. Staged elements have 1 or 2 bytes. The result must not be empty.
  InputBlocks(const Convolution& shape, int64_t most_places, int64_t element_size);

  int64_t count() const { return count_; }
  /// Among those of all samples.
  Interval places(int64_t block) const;

  // These count the bytes of a staged block.
  int64_t size() const { return axes_[0].pitch * axes_[0].staged_length(axes_[0].block); }
  /// Where each place finds its first tap. A smaller block has the first few.
  const std::vector<int64_t>& starts() const { return starts_; }
  /// From there to each tap.
  const std::vector<int64_t>& taps() const { return taps_; }

  void stage(uint8_t* out, int64_t block, const ByteImages& x) const;

 private:
  struct Axis : ConvolutionAxis {
    /// The places of a block.
    int64_t block = 1;
    /// Whether each place gets its own copy of its taps. That is smaller where strides or dilations leave gaps.
    bool is_unfolded = false;
    /// The bytes from one index to the next, when staged and in the input.
    int64_t pitch = 0;
    int64_t in_pitch = 0;

    int64_t staged_length(int64_t places) const;
    /// The index of the input that is staged at `index`, for a block that starts at place `first`.
    int64_t source(int64_t first, int64_t index) const;
  };
  /// The batch comes first.
  using Box = std::array<Interval, 4>;

  Box box_of(int64_t block) const;
  /// `in` is null within the padding.
  void stage_axis(size_t axis, uint8_t* out, const uint8_t* in, const Box& box, const ByteImages& x) const;
  void convert(uint8_t* out, const uint8_t* in, int64_t places, uint8_t flip) const;

  std::array<Axis, 4> axes_;
  int64_t channels_;
  int64_t element_size_;
  int64_t count_ = 1;
  std::vector<int64_t> starts_ = {0};
  std::vector<int64_t> taps_ = {0};
};

}  // namespace serrate::kernels
