#include "base/fork_delay.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

namespace serrate {
namespace {

TEST(ForkDelay, AChildNeverSeesAnotherThreadInsideOne) {
  std::atomic<int> inside = 0;
  std::atomic<int> rounds = 0;
  const auto keep_busy = [&](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const ForkDelay outer;
      ++inside;
      ++rounds;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      const ForkDelay inner;
      --inside;
    }
  };
  // Between them there is hardly a moment without a delay.
  const std::jthread first(keep_busy);
  const std::jthread second(keep_busy);
  for (int attempt = 0; attempt < 10; ++attempt) {
    for (const int seen = rounds; rounds == seen;) std::this_thread::yield();
    const pid_t child = fork();
    if (child == 0) {
      const ForkDelay own;
      _exit(inside);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
}

}  // namespace
}  // namespace serrate
