#pragma once

// ONNX's numbers of under 8 bits, and its 8-bit floats. No tensor has such a type: a graph holds the numbers in a wider
// one, and weights stay packed as codes.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "serrate/dtype.h"

namespace serrate {

struct NarrowType {
  enum class Kind : uint8_t {
    unsigned_integer,
    signed_integer,
    /// A float whose codes are all numbers.
    finite,
    /// The largest magnitude stands for NaN.
    with_nan,
    /// What would be -0 stands for NaN.
    unsigned_zero,
    /// With infinities and NaNs, as IEEE 754 has them.
    ieee,
    /// An exponent alone.
    power_of_two,
  };
  /// For a `power_of_two`. Other types round to the nearest, and ties to even.
  enum class Rounding : uint8_t { up, down, nearest };

  /// ONNX's number for the type.
  int64_t number;
  std::string_view name;
  int bits;
  Kind kind;
  int mantissa_bits = 0;
  int bias = 0;

  bool is_integer() const { return kind == Kind::unsigned_integer || kind == Kind::signed_integer; }
  /// It holds each number exactly.
  DType wider() const {
    return !is_integer() ? DType::float32 : kind == Kind::signed_integer ? DType::int8 : DType::uint8;
  }

  /// A NaN keeps its code in its lowest bits.
  float value_of(uint8_t code) const;
  /// As ONNX's Cast. An integer that is out of range wraps.
  uint8_t code_of(double value, bool saturates, Rounding rounding) const;
};

/// Null for a number that names no narrow type.
const NarrowType* narrow_type(int64_t number);

constexpr int64_t packed_bytes(int64_t count, int bits) { return (count * bits + 7) / 8; }

/// The code of up to 8 bits that starts at this bit. The lowest bits come first.
inline uint8_t code_at(const std::byte* data, int64_t bit, int bits) {
  const auto shift = static_cast<int>(bit & 7);
  auto window = static_cast<unsigned>(data[bit >> 3]);
  if (shift + bits > 8) window |= static_cast<unsigned>(data[(bit >> 3) + 1]) << 8;
  return static_cast<uint8_t>((window >> shift) & ((1U << bits) - 1));
}

/// A matrix of codes that someone else owns. The steps count bits.
struct CodeMatrix {
  const std::byte* data;
  int bits;
  int64_t lines;
  int64_t length;
  int64_t line_step;
  int64_t step;

  CodeMatrix transposed() const { return {data, bits, length, lines, step, line_step}; }
};

/// Writes each line with `bits` for a code, at least as many as it has, from a multiple of `line_bytes` on.
void copy_codes(std::byte* out, int64_t line_bytes, int bits, const CodeMatrix& in);

}  // namespace serrate
