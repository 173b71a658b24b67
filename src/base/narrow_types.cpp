#include "base/narrow_types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/parallel.h"

namespace serrate {
namespace {

using NarrowKind = NarrowType::Kind;

constexpr std::array<NarrowType, 12> narrow_types = {{
    {17, "float8e4m3fn", 8, NarrowKind::with_nan, 3, 7},
    {18, "float8e4m3fnuz", 8, NarrowKind::unsigned_zero, 3, 8},
    {19, "float8e5m2", 8, NarrowKind::ieee, 2, 15},
    {20, "float8e5m2fnuz", 8, NarrowKind::unsigned_zero, 2, 16},
    {21, "uint4", 4, NarrowKind::unsigned_integer},
    {22, "int4", 4, NarrowKind::signed_integer},
    {23, "float4e2m1", 4, NarrowKind::finite, 1, 1},
    {24, "float8e8m0", 8, NarrowKind::power_of_two, 0, 127},
    {25, "uint2", 2, NarrowKind::unsigned_integer},
    {26, "int2", 2, NarrowKind::signed_integer},
    {27, "float6e2m3", 6, NarrowKind::finite, 3, 1},
    {28, "float6e3m2", 6, NarrowKind::finite, 2, 3},
}};

float nan_with_code(uint8_t code) { return std::bit_cast<float>(0x7FC00000U | (code & 0x80U) << 24 | code); }

int sign_bit(const NarrowType& type) { return 1 << (type.bits - 1); }

/// The code of the largest finite number.
int largest_code(const NarrowType& type) {
  const int reserved = type.kind == NarrowKind::ieee ? 1 << type.mantissa_bits : type.kind == NarrowKind::with_nan;
  return sign_bit(type) - 1 - reserved;
}

int power_code(double value, bool saturates, NarrowType::Rounding rounding) {
  constexpr int nan = 255;
  if (std::isnan(value)) return nan;
  if (std::isinf(value)) return saturates ? nan - 1 : nan;
  if (value == 0) return 0;
  int exponent = 0;
  const double fraction = std::frexp(std::abs(value), &exponent);
  const bool goes_up = rounding == NarrowType::Rounding::up        ? fraction > 0.5
                       : rounding == NarrowType::Rounding::nearest ? fraction >= 0.75
                                                                   : false;
  return std::clamp(exponent + 126 + int{goes_up}, 0, saturates ? nan - 1 : nan);
}

int float_code(const NarrowType& type, double value, bool saturates) {
  const int sign = std::signbit(value) ? sign_bit(type) : 0;
  const int nan = type.kind == NarrowKind::unsigned_zero || type.kind == NarrowKind::finite
                      ? sign_bit(type)
                      : sign | (type.kind == NarrowKind::ieee ? 0x7E : 0x7F);
  if (std::isnan(value)) return nan;
  // No type reaches 2^17. Subnormals have the steps of the lowest exponent, and a carry moves on to the next one.
  const double magnitude = std::min(std::abs(value), 0x1p17);
  const int exponent = std::max(magnitude == 0 ? -127 : std::ilogb(magnitude), 1 - type.bias);
  const int code = static_cast<int>(std::rint(std::ldexp(magnitude, type.mantissa_bits - exponent))) +
                   ((exponent + type.bias - 1) << type.mantissa_bits);
  const int largest = largest_code(type);
  if (code == 0 && type.kind == NarrowKind::unsigned_zero) return 0;
  if (code <= largest || saturates || type.kind == NarrowKind::finite) return sign | std::min(code, largest);
  return type.kind == NarrowKind::ieee ? sign | (largest + 1) : nan;
}

void copy_line(std::byte* out, int bits, const CodeMatrix& in, int64_t line) {
  int64_t bit = line * in.line_step;
  if (bits == in.bits && in.step == bits && bit % 8 == 0) {
    std::memcpy(out, in.data + bit / 8, packed_bytes(in.length, bits));
    return;
  }
  unsigned pending = 0;
  int pending_bits = 0;
  for (int64_t left = in.length; left > 0; --left, bit += in.step) {
    pending |= unsigned{code_at(in.data, bit, in.bits)} << pending_bits;
    if ((pending_bits += bits) < 8) continue;
    *out++ = static_cast<std::byte>(pending);
    pending >>= 8;
    pending_bits -= 8;
  }
  if (pending_bits > 0) *out = static_cast<std::byte>(pending);
}

}  // namespace

float NarrowType::value_of(uint8_t code) const {
  const int sign = code & sign_bit(*this);
  const int magnitude = code - sign;
  if (is_integer()) return static_cast<float>(kind == Kind::signed_integer ? magnitude - sign : code);
  if (kind == Kind::power_of_two) return code == 255 ? nan_with_code(code) : std::ldexp(1.0F, code - bias);
  const int past = magnitude - largest_code(*this);
  if (past > int{kind == Kind::ieee} || (kind == Kind::unsigned_zero && code == sign_bit(*this)))
    return nan_with_code(code);
  const int exponent = std::max(magnitude >> mantissa_bits, 1);
  const auto steps = static_cast<float>(magnitude - ((exponent - 1) << mantissa_bits));
  const float size =
      past > 0 ? std::numeric_limits<float>::infinity() : std::ldexp(steps, exponent - bias - mantissa_bits);
  return sign != 0 ? -size : size;
}

uint8_t NarrowType::code_of(double value, bool saturates, Rounding rounding) const {
  if (kind == Kind::power_of_two) return static_cast<uint8_t>(power_code(value, saturates, rounding));
  if (!is_integer()) return static_cast<uint8_t>(float_code(*this, value, saturates));
  if (!std::isfinite(value)) return 0;
  // Ties go away from zero, as in ONNX Runtime. onnx's reference truncates.
  return static_cast<uint8_t>(static_cast<int>(std::fmod(std::round(value), 256)) & ((1 << bits) - 1));
}

const NarrowType* narrow_type(int64_t number) {
  const auto* found = std::find_if(narrow_types.begin(), narrow_types.end(),
                                   [&](const NarrowType& type) { return type.number == number; });
  return found != narrow_types.end() ? found : nullptr;
}

void copy_codes(std::byte* out, int64_t line_bytes, int bits, const CodeMatrix& in) {
  constexpr int64_t codes_worth_a_thread = 1 << 16;
  if (in.length == 0) return;
  parallel_for(in.lines, codes_worth_a_thread / in.length + 1, [&](int64_t begin, int64_t end) {
    const CodeMatrix local = in;
    for (int64_t line = begin; line < end; ++line) copy_line(out + line * line_bytes, bits, local, line);
  });
}

}  // namespace serrate
