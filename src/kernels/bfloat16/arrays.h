#pragma once

// What lies on either side of a product in bfloat16: arrays of floats in 32 or 16 bits, and the loops that round them.

#include <cstddef>
#include <cstdint>

#include "base/strided.h"
#include "kernels/epilogue.h"
#include "kernels/intervals.h"

namespace serrate::kernels {

/// Floats that are held in float32 or, if *narrow*, in bfloat16.
struct FloatArray {
  FloatArray() = default;
  // NOLINTBEGIN(google-explicit-constructor)
  FloatArray(const Strided& block) : data(block.data), is_narrow(block.dtype == DType::bfloat16) {}
  FloatArray(const float* floats) : data(reinterpret_cast<std::byte*>(const_cast<float*>(floats))) {}
  FloatArray(const BFloat16* halves)
      : data(reinterpret_cast<std::byte*>(const_cast<BFloat16*>(halves))), is_narrow(true) {}
  // NOLINTEND(google-explicit-constructor)

  float* wide() const { return reinterpret_cast<float*>(data); }
  BFloat16* narrow() const { return reinterpret_cast<BFloat16*>(data); }
  int64_t bytes(int64_t count) const { return count * (is_narrow ? 2 : 4); }
  /// The same from this element on. Null stays null.
  FloatArray from(int64_t place) const {
    FloatArray rest = *this;
    if (data != nullptr) rest.data += bytes(place);
    return rest;
  }

  std::byte* data = nullptr;
  bool is_narrow = false;
};

/// `LayerData` whose arrays may each be narrow.
struct MixedData {
  FloatArray out;
  FloatArray x;
  FloatArray residual;
};

/// Some rows of a matrix, without gaps along them.
struct FloatRows {
  FloatArray start;
  int64_t stride = 0;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// Writes row-major (rows, width), with zeros past the columns. It rounds to the nearest, ties to even. NaN stays NaN,
/// and a subnormal number becomes 0.
void round_rows(BFloat16* out, int64_t width, const FloatRows& x);
/// The same as (pairs of rows, width, 2), which is how a product reads `b`. The width is a multiple of 16.
void round_row_pairs(BFloat16* out, int64_t width, const FloatRows& x);
/// Writes each row of float32 times its own factor.
void write_scaled_rows(FloatArray out, int64_t out_stride, const FloatRows& x, const float* factors);

/// Where the sums of a layer go, and the epilogue on the way there. The epilogue must outlive it.
struct LayerResults {
  LayerResults(const MixedData& data, const Epilogue& epilogue);

  /// Takes the sums of some channels, which lie in rows of this stride. Channel 0 of row `k` goes to `places[k]`.
  void write(const float* sums, int64_t stride, std::span<const int64_t> places, Interval channels) const;
  /// Asks for the memory that `write` will touch.
  void prefetch(std::span<const int64_t> places, Interval channels) const;

  FloatArray out;
  FloatArray residual;
  /// Each is null, or has an entry for each channel.
  const float* scale;
  const float* shift;
  const float* slopes;
  float low;
  float high;
  bool clamps;
  /// Or null.
  UnaryRun curve;
};

}  // namespace serrate::kernels
