#include "kernels/convert.h"

#include <cstring>
#include <limits>

#include "base/types.h"
#include "kernels/half_runs.h"

namespace serrate::kernels {
namespace {

/// A float outside an integer's range makes a plain cast undefined.
template <class To, class From>
To truncate(From value) {
  if constexpr (std::is_same_v<To, uint64_t>) {
    if (value >= From{0x1p63} && value < From{0x1p64}) return static_cast<To>(value);
  }
  const bool fits = value >= From{-0x1p63} && value < From{0x1p63};
  return static_cast<To>(fits ? static_cast<int64_t>(value) : std::numeric_limits<int64_t>::min());
}

template <class To, class From>
To convert(From value) {
  if constexpr (is_half_v<From>) {
    return convert<To>(static_cast<float>(value));
  } else if constexpr (is_half_v<To>) {
    return To(static_cast<double>(value));
  } else if constexpr (std::is_same_v<To, bool>) {
    return value != 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return truncate<To>(value);
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): int8 is a number here.
  }
}

template <class T>
T load(const std::byte* data, int64_t index) {
  // Borrowed memory may spell true with any byte but zero.
  if constexpr (std::is_same_v<T, bool>) return data[index] != std::byte{0};
  return reinterpret_cast<const T*>(data)[index];
}

template <class To, class From>
void convert_run(std::byte* __restrict out, int64_t out_step, const std::byte* __restrict in, int64_t in_step,
                 int64_t count) {
  To* target = reinterpret_cast<To*>(out);
  if constexpr ((is_half_v<To> && std::is_same_v<From, float>) || (is_half_v<From> && std::is_same_v<To, float>)) {
    if (out_step == 1 && in_step == 1) return convert_half_run(target, reinterpret_cast<const From*>(in), count);
  }
  for (int64_t i = 0; i < count; ++i) target[i * out_step] = convert<To>(load<From>(in, i * in_step));
}

template <class Bits>
void move_run(std::byte* __restrict out, int64_t out_step, const std::byte* __restrict in, int64_t in_step,
              int64_t count) {
  constexpr auto size = static_cast<int64_t>(sizeof(Bits));
  if (out_step == 1 && in_step == 1) {
    std::memcpy(out, in, count * size);
  } else if (out_step == 1 && in_step == 0) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * size, in, size);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(out + i * out_step * size, in + i * in_step * size, size);
  }
}

}  // namespace

Converter converter(DType to, DType from) {
  if (to == from) return dispatch_size(to, []<class Bits>() -> Converter { return move_run<Bits>; });
  return dispatch(to, [from]<class To>() {
    return dispatch(from, []<class From>() -> Converter { return convert_run<To, From>; });
  });
}

}  // namespace serrate::kernels
