#pragma once

// Random numbers and tensors, mostly ordinary ones and now and then one from an edge.

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "base/types.h"
#include "kernels/copy.h"
#include "ops/type.h"

namespace serrate::fuzz {

class Dice {
 public:
  explicit Dice(size_t seed) : engine_(seed % std::minstd_rand::modulus) { engine_.discard(2); }

  int64_t below(size_t count) { return static_cast<int64_t>(engine_() % count); }
  bool one_in(size_t count) { return below(count) == 0; }

  template <class Items>
  decltype(auto) pick(Items&& items) {
    return items[below(items.size())];
  }

  int64_t edge_integer() {
    if (one_in(2)) return below(12) - 4;
    const int bits = pick(std::array{4, 6, 7, 8, 31, 31, 32, 32, 40, 48, 62, 63, 63});
    const uint64_t near = (uint64_t{1} << bits) + below(3) - 1;
    return static_cast<int64_t>(one_in(3) ? -near : near);
  }

  double edge_float() {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const double size = pick(std::array<double, 12>{0, 0.5, 1, 1.5, 2, 1e-9, 1e-40, 3e9, 1e19, 3e38, infinity, NAN});
    return one_in(3) ? -size : size;
  }

  /// Short, so that a run is quick.
  int64_t length() { return pick(std::array{0, 1, 1, 2, 2, 3, 3, 4, 5, 8}); }

  ops::Constant tensor(DType dtype, const Dims& shape) {
    const bool has_edges = one_in(4);
    const int64_t most = 1 + below(4);
    if (is_float(dtype)) {
      const auto usual = [&] { return static_cast<double>(below(17) - 8) / static_cast<double>(most); };
      return filled<double>(dtype, shape, [&] { return has_edges && one_in(3) ? edge_float() : usual(); });
    }
    return filled<int64_t>(dtype, shape, [&] { return has_edges && one_in(3) ? edge_integer() : below(most + 1); });
  }

 private:
  template <class Wide, class Next>
  static ops::Constant filled(DType dtype, const Dims& shape, const Next& next) {
    const ops::Constant wide = ops::Constant::empty(std::is_integral_v<Wide> ? DType::int64 : DType::float64, shape);
    std::generate_n(wide.block().as<Wide>(), element_count(shape), next);
    const ops::Constant result = ops::Constant::empty(dtype, shape);
    kernels::copy(result.block(), wide.block());
    return result;
  }

  std::minstd_rand engine_;
};

/// Whether the fuzzer can afford a tensor of this shape.
inline bool is_affordable(const Dims& shape, double most) {
  double count = 1;
  for (const int64_t length : shape) count *= length < 0 ? most + 1 : static_cast<double>(std::max<int64_t>(length, 1));
  return count <= most && shape.size() <= max_rank;
}

}  // namespace serrate::fuzz
