#include "base/types.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace serrate {
namespace {

/// Rounds to the nearest 16-bit float with this many fraction bits, ties to even.
template <int FractionBits>
uint16_t round_to_half(double value) {
  constexpr int bias = (1 << (14 - FractionBits)) - 1;
  constexpr uint64_t infinity = uint64_t{2 * bias + 1} << FractionBits;
  const auto bits = std::bit_cast<uint64_t>(value);
  const uint64_t sign = (bits >> 48) & 0x8000;
  if (std::isnan(value)) return static_cast<uint16_t>(sign | infinity | (1U << (FractionBits - 1)));

  const int exponent = static_cast<int>((bits >> 52) & 0x7ff) - 1023 + bias;
  const int dropped = 52 - FractionBits + std::max(1 - exponent, 0);
  if (dropped > 53) return static_cast<uint16_t>(sign);
  const uint64_t significand = (bits & ((uint64_t{1} << 52) - 1)) | (uint64_t{1} << 52);
  const uint64_t odd = (significand >> dropped) & 1;
  const uint64_t kept = (significand + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
  // The leading bit of `kept`, and any carry from rounding, add to the exponent.
  const uint64_t magnitude = (static_cast<uint64_t>(std::max(exponent - 1, 0)) << FractionBits) + kept;
  return static_cast<uint16_t>(sign | std::min(magnitude, infinity));
}

}  // namespace

Float16::Float16(double value) : bits(round_to_half<10>(value)) {}
BFloat16::BFloat16(double value) : bits(round_to_half<7>(value)) {}

Float16::operator float() const {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7fffU;
  if (magnitude >= 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | (magnitude << 13));
  const float value = magnitude < 0x400 ? static_cast<float>(magnitude) * 0x1p-24F
                                        : std::bit_cast<float>((magnitude << 13) + (112U << 23));
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(value));
}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

static_assert(std::ranges::all_of(dtype_table, [](const DTypeTraits& row) { return &traits(row.dtype) == &row; }),
              "the table's rows must be in the order of DType");

std::string_view name(DType dtype) { return traits(dtype).name; }

int64_t itemsize(DType dtype) { return traits(dtype).itemsize; }

std::optional<DType> dtype_named(std::string_view name, std::string_view DTypeTraits::*column) {
  for (const DTypeTraits& row : dtype_table) {
    if (!name.empty() && row.*column == name) return row.dtype;
  }
  return std::nullopt;
}

}  // namespace serrate
