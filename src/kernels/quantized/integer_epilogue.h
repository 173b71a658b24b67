#pragma once

#include <optional>
#include <span>
#include <vector>

#include "base/epilogue.h"
#include "kernels/quantized/byte_arithmetic.h"

namespace serrate::kernels {

/// Vectors read so many entries past those that a list has for the filters.
constexpr int64_t filter_padding = 64;

/// What an integer layer makes of its sums, in the form that its kernel reads. By default they stay int32.
struct IntegerEpilogue {
  /// A bias of up to this size is added to the sums as an integer, and sums of up to so many products leave it room.
  static constexpr int32_t most_bias = 1 << 24;
  static constexpr int64_t most_depth = (INT32_MAX - most_bias) / (255 * 255);

  IntegerEpilogue() = default;
  /// The epilogue has a scale and a shift, and must outlive this. Without `bytes` the results are float32. Otherwise
  /// there is one for all filters or one for each, and the epilogue does no more than to scale, shift and clamp.
  /// `is_static` says that no call brings a scale of its own.
  IntegerEpilogue(const Epilogue& epilogue, std::span<const Quantization> bytes, bool is_static);

  DType dtype = DType::int32;
  const Epilogue* floats = nullptr;
  /// For each filter, as `PanelResults` takes them. The biases may be missing.
  std::vector<int32_t> biases;
  std::vector<float> factors;
  std::vector<float> shifts;
  std::vector<float> lows;
  std::vector<float> highs;
  std::vector<int32_t> zeros;

  /// A last step, while the results are in the cache. They are its operand `position`, and the residual is the other.
  std::optional<ByteArithmetic> then;
  size_t position = 0;

  DType result_type() const { return then ? then->result_type() : dtype; }
};

}  // namespace serrate::kernels
