#include "tensor/promotion.h"

#include <utility>

#include "base/types.h"

namespace serrate::tensor {

DType promote(DType a, DType b) {
  const auto standing = [](DType dtype) { return std::pair(traits(dtype).kind, traits(dtype).itemsize); };
  const auto [low, high] = standing(b) < standing(a) ? std::pair(b, a) : std::pair(a, b);
  if (low == high || low == DType::boolean) return high;
  if (is_float(low)) return is_half(high) ? DType::float32 : high;
  if (is_float(high)) {
    if (itemsize(low) < itemsize(high)) return high;
    return itemsize(low) == 2 ? DType::float32 : DType::float64;
  }
  if (is_signed_integer(low) == is_signed_integer(high)) return high;
  if (itemsize(low) > itemsize(high)) return low;
  switch (high) {
    case DType::uint8: return DType::int16;
    case DType::uint16: return DType::int32;
    case DType::uint32: return DType::int64;
    default: return DType::float64;
  }
}

}  // namespace serrate::tensor
