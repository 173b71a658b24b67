#include "base/parallel.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "base/fail.h"

namespace serrate {
namespace {

template <class Body>
std::string message_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

TEST(Parallel, VisitsEveryItemOnce) {
  const ThreadScope threads(3);
  for (const int64_t count : {0, 1, 2, 100}) {
    std::vector<int> visits(count);
    parallel_for(count, 1, [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) ++visits[item];
    });
    parallel_each(count, [&](int64_t item, int worker) { visits[item] += worker < 3 ? 10 : 0; });
    EXPECT_EQ(std::count(visits.begin(), visits.end(), 11), count);
  }
}

TEST(Parallel, GivesBackTheEarliestException) {
  const ThreadScope threads(3);
  const auto fail_from_3 = [](int64_t item, auto /*unused*/) {
    if (item >= 3) fail(ErrorKind::value, "item {}", item);
  };
  EXPECT_EQ(message_of([&] { parallel_for(9, 1, fail_from_3); }), "item 3");
  EXPECT_EQ(message_of([&] { parallel_each(100, fail_from_3); }), "item 3");
}

TEST(Parallel, RunsAnInnerLoopOnOneThread) {
  const ThreadScope threads(2);
  std::vector<int> available(2);
  parallel_each(2, [&](int64_t item, int /*worker*/) { available[item] = available_threads(); });
  EXPECT_EQ(available, (std::vector{1, 1}));
  EXPECT_EQ(available_threads(), 2);
}

TEST(Parallel, RefusesNoThreads) { EXPECT_THROW(set_threads(0), Error); }

TEST(Parallel, HoldsAnAbsurdCountToWhatTheMachineCanRun) {
  EXPECT_THROW(set_threads(100000), Error);
  const int most = std::max(16, 2 * static_cast<int>(std::thread::hardware_concurrency()));
  const int before = get_threads();
  set_threads(1024);
  EXPECT_LE(get_threads(), most);
  set_threads(before);
  const ThreadScope threads(1024);
  EXPECT_LE(available_threads(), most);
}

}  // namespace
}  // namespace serrate
