#pragma once

// GGUF's formats of quantised blocks, as ONNX's DequantizePacked names them.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace serrate::kernels {

struct GgufFormat {
  std::string_view name;
  /// Of one block.
  int64_t elements;
  int64_t bytes;
  /// An element of the block that starts there.
  float (*element)(const uint8_t* block, int index);

  void decode(float* out, const std::byte* in, int64_t blocks) const;
};

/// Null for an unknown name, and for the formats of 1 to 3 bits that look up points of a lattice.
const GgufFormat* gguf_format(std::string_view name);

}  // namespace serrate::kernels
