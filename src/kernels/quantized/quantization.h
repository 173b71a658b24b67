#pragma once

#include <algorithm>
#include <cmath>

#include "serrate/dtype.h"

namespace serrate::kernels {

constexpr bool is_byte(DType dtype) { return dtype == DType::int8 || dtype == DType::uint8; }

/// Flipping the top bit of a byte changes its signedness, and moves it by 128.
constexpr uint8_t top_bit = 128;

/// How numbers are stored: as float32, or as int8 or uint8 that stand for `(byte - zero) * scale`. A scale is positive.
struct Quantization {
  DType dtype = DType::float32;
  float scale = 1;
  int zero = 0;

  /// The steps from the zero point to the lowest byte, and to the highest.
  float lowest() const { return static_cast<float>((dtype == DType::int8 ? -top_bit : 0) - zero); }
  float highest() const { return lowest() + 255; }
  /// The steps from the zero point to the byte that stands for a number.
  float steps_to(float value) const { return std::clamp(std::rint(value / scale), lowest(), highest()); }

  friend bool operator==(const Quantization&, const Quantization&) = default;
};

}  // namespace serrate::kernels
