#pragma once

#include <cstdint>
#include <span>

namespace serrate::kernels {

/// `out[k] = table[x[k]]`.
void look_up_bytes(uint8_t* out, const uint8_t* x, int64_t count, std::span<const uint8_t, 256> table);

}  // namespace serrate::kernels
