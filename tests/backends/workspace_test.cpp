#include "backends/workspace.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "backends/cpu/cpu_backend.h"

namespace serrate::backends {
namespace {

TEST(Workspace, NeverHandsOutMemoryThatIsInUse) {
  const std::unique_ptr<Backend> backend = cpu::make_backend(DType::float32);
  Workspace workspace(*backend);
  std::mt19937 random(0);
  for (int round = 0; round < 4; ++round) {
    std::vector<std::pair<Bytes, int64_t>> live(8);
    for (int step = 0; step < 200; ++step) {
      const size_t place = random() % live.size();
      auto& [data, size] = live[place];
      ASSERT_EQ(std::count(data.get(), data.get() + size, static_cast<std::byte>(place)), size);
      size = static_cast<int64_t>(random() % (1000 << round));
      data = workspace.scratch(size);
      std::fill_n(data.get(), size, static_cast<std::byte>(place));
    }
  }
}

}  // namespace
}  // namespace serrate::backends
