#include "job/conversion.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/fail.h"
#include "base/types.h"
#include "serrate/math.h"
#include "tensor/elements.h"
#include "tensor/samples.h"

namespace serrate::job {
namespace {

/// A long double holds every 64-bit integer on x86-64 and aarch64.
struct Range {
  long double low = 0;
  long double high = 0;
};

Range symmetric(long double limit) { return {-limit, limit}; }

/// The least range that holds 0 and every finite element.
Range range_of(const Tensor& x) {
  const tensor::DenseValues dense = tensor::dense_values(
      tensor::view_of(x, {tensor::layout_of(x).structure, tensor::layout_of(x).offset, {}}).flatten());
  const auto count = static_cast<size_t>(element_count(dense.shape));
  return dispatch(x.dtype(), [&]<class T>() {
    Computed<T> low = 0;
    Computed<T> high = 0;
    for (const T element : std::span(reinterpret_cast<const T*>(dense.data.get()), count)) {
      const auto value = static_cast<Computed<T>>(element);
      if (!std::isfinite(value)) continue;
      low = std::min(low, value);
      high = std::max(high, value);
    }
    return Range{static_cast<long double>(low), static_cast<long double>(high)};
  });
}

/// The range in which `dtype` holds every integer, or else every float to rounding.
Range capacity(DType dtype, bool for_integers) {
  switch (dtype) {
    case DType::boolean: return {0, 1};
    case DType::float16: return symmetric(for_integers ? 0x1p11 : 65504);
    case DType::bfloat16: return symmetric(for_integers ? 0x1p8 : 0x1.fep127);
    case DType::float32: return symmetric(for_integers ? 0x1p24 : std::numeric_limits<float>::max());
    case DType::float64: return symmetric(for_integers ? 0x1p53 : std::numeric_limits<double>::max());
    default: break;
  }
  const long double values = std::ldexp(1.0L, static_cast<int>(8 * itemsize(dtype)));
  return is_signed_integer(dtype) ? Range{-values / 2, values / 2 - 1} : Range{0, values - 1};
}

}  // namespace

Tensor convert_safely(const Tensor& x, const ValueInfo& input) {
  if (x.dtype() == input.dtype) return x;
  const std::string mismatch =
      fmt::format("input \"{}\": expected {}, got {}", input.name, name(input.dtype), name(x.dtype()));
  // `np.ones` and an empty list are float64 by default, so that type may stand for integers. Other floats were chosen.
  const bool drops_fractions = is_float(x.dtype()) && !is_float(input.dtype) && x.numel() > 0;
  if (drops_fractions && x.dtype() != DType::float64) fail(ErrorKind::value, "{}", mismatch);
  const Range room = capacity(input.dtype, !is_float(x.dtype()));
  Range values = capacity(x.dtype(), false);
  if (values.low < room.low || values.high > room.high) values = range_of(x);
  if (values.low < room.low || values.high > room.high) {
    fail(ErrorKind::value, "{} with the value {:.20g}, which cannot be converted safely", mismatch,
         values.low < room.low ? values.low : values.high);
  }
  Tensor converted = x.astype(input.dtype);
  if (drops_fractions && !(converted.astype(x.dtype()) == x).all().item<bool>()) {
    fail(ErrorKind::value, "{} with values that are not whole numbers", mismatch);
  }
  return converted;
}

}  // namespace serrate::job
