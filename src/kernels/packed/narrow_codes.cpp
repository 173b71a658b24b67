#include "kernels/packed/narrow_codes.h"

#include <bit>
#include <cmath>

#include "base/parallel.h"

namespace serrate::kernels {

void encode_narrow(uint8_t* out, const Strided& x, const NarrowCast& cast) {
  parallel_for(element_count(x.shape), 1 << 13, [&](int64_t begin, int64_t end) {
    for (int64_t place = begin; place < end; ++place) {
      const double value = x.dtype == DType::float32 ? x.as<float>()[place] : x.as<double>()[place];
      out[place] = cast.type->code_of(value, cast.saturates, cast.rounding);
      if (!cast.keeps_bits || !std::isnan(value) || cast.type->bits != 8) continue;
      const auto own = static_cast<uint8_t>(std::bit_cast<uint32_t>(static_cast<float>(value)));
      if (std::isnan(cast.type->value_of(own))) out[place] = own;
    }
  });
}

}  // namespace serrate::kernels
