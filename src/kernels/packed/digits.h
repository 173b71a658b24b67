#pragma once

// Small numbers packed into words: ONNX's Pack and Unpack.

#include "base/strided.h"

namespace serrate::kernels {

/// Each `group` of digits is one number, whose first digit is the lowest. Those follow each other bit by bit.
struct DigitPacking {
  /// Throws unless the radix is from 2 to 256, and a group fits 63 bits.
  DigitPacking(int64_t given_radix, int64_t given_group);

  int64_t radix;
  int64_t group;
  /// The bits of a group.
  int width = 0;
};

// The blocks are row-major (outer, count, inner), and are packed along the middle axis. Digits are uint8, and words are
// uint8 or uint32. Both throw for a number that no digits stand for.

void pack_digits(const Strided& out, const Strided& digits, const DigitPacking& packing);
void unpack_digits(const Strided& out, const Strided& words, const DigitPacking& packing);

}  // namespace serrate::kernels
