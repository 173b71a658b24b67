#include "kernels/half_runs.h"

#include <bit>
#include <cmath>

#include "every_target.h"

namespace serrate::kernels {
namespace {

template <class Half>
void check_half_runs() {
  std::vector<Half> halves(1 << 16);
  for (size_t k = 0; k < halves.size(); ++k) halves[k].bits = static_cast<uint16_t>(k);
  std::vector<float> floats(halves.size());
  convert_half_run(floats.data(), halves.data(), std::ssize(halves));
  for (size_t k = 0; k < halves.size(); ++k) {
    ASSERT_EQ(std::bit_cast<uint32_t>(floats[k]), std::bit_cast<uint32_t>(static_cast<float>(halves[k]))) << k;
  }
  // Every exponent, with the ties of both types and the floats on either side of them.
  floats.clear();
  for (uint32_t high = 0; high < 1U << 20; ++high) {
    for (const uint32_t bits : {(high << 12) - 1, high << 12, (high << 12) + 1})
      floats.push_back(std::bit_cast<float>(bits));
  }
  halves.resize(floats.size());
  convert_half_run(halves.data(), floats.data(), std::ssize(floats));
  for (size_t k = 0; k < floats.size(); ++k) {
    const bool is_right =
        std::isnan(floats[k]) ? std::isnan(static_cast<float>(halves[k])) : halves[k].bits == Half(floats[k]).bits;
    if (!is_right) FAIL() << floats[k];
  }
}

TEST(HalfRuns, ConvertAsSingleNumbersDo) {
  on_every_target(check_half_runs<Float16>);
  on_every_target(check_half_runs<BFloat16>);
}

}  // namespace
}  // namespace serrate::kernels
