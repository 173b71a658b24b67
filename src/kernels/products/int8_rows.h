#pragma once

// Turns rows of floats into bytes, each row with a scale and a zero point of its own.
//
// In a trained network a few channels are tens of times larger than the rest, and would leave those only a few of the
// 256 steps. So a row is first multiplied by a Hadamard matrix, which spreads each channel evenly over a block of up to
// 128. The weights get the inverse, so that the product stays the same.

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/products/integer_tile.h"

namespace serrate::kernels {

/// Element k of a rotated row is `(elements[k] - zero) * scale`. The scale is NaN for a row that was not finite.
struct QuantizedRows {
  uint8_t* elements = nullptr;
  float* scales = nullptr;
  int32_t* zeros = nullptr;
};

/// Quantises `H × ((x - centres) * factors)`, where H has blocks of ±1 along its diagonal.
class RowQuantizer {
 public:
  /// One centre and one positive emphasis for each channel. The factors are in proportion to the emphases.
  RowQuantizer(std::vector<float> centres, std::span<const double> emphases,
               const IntegerKernel& kernel = integer_kernel());

  const IntegerKernel& kernel() const { return *kernel_; }
  int64_t depth() const { return std::ssize(centres_); }
  /// A whole number of blocks.
  int64_t padded_depth() const { return std::ssize(factors_); }
  int64_t block() const { return block_; }
  /// An element has two bytes if the kernel multiplies pairs.
  int64_t row_bytes() const { return padded_depth() * (4 / kernel_->group); }
  const std::vector<float>& centres() const { return centres_; }
  const std::vector<float>& factors() const { return factors_; }

  QuantizedRows from_row(const QuantizedRows& rows, int64_t row) const {
    return {rows.elements + row * row_bytes(), rows.scales + row, rows.zeros + row};
  }
  /// On this thread. `x` is row-major (rows, depth).
  void quantize(const QuantizedRows& out, const float* x, int64_t rows) const;

 private:
  const IntegerKernel* kernel_;
  std::vector<float> centres_;
  std::vector<float> factors_;
  /// `-centres * factors`.
  std::vector<float> shifts_;
  int64_t block_;
};

/// Multiplies row-major (rows, width) by H from the left. `rows` is a multiple of `block`, and `width` of 16.
void rotate_columns(float* values, int64_t rows, int64_t width, int64_t block);

}  // namespace serrate::kernels
