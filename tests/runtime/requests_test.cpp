// `Model::submit` in C++. tests/serving has the tests of its Python side.

#include "runtime/serving/requests.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "runtime/program.h"
#include "serrate/serrate.h"

namespace serrate {
namespace {

Model small_encoder() { return Model::load(std::filesystem::path(SERRATE_TESTS_FOLDER) / "runtime" / "encoder.onnx"); }

NamedTensors sentence(int64_t length, int64_t token = 3) {
  return {{"ids", asarray(std::vector<int64_t>(length, token)).reshape({1, length})}};
}

std::vector<float> values_of(const NamedTensors& results) {
  return results.at("y").flatten().tolist<std::vector<float>>();
}

std::optional<ErrorKind> fault_of(std::future<NamedTensors>& future) try {
  future.get();
  return std::nullopt;
} catch (const Error& error) {
  return error.kind();
}

TEST(Requests, WaitingRequestsShareOneMapUnlessOneIsBad) {
  const Model model = small_encoder();
  for (const int64_t token : {3, 999}) {
    std::vector<runtime::Request> requests;
    for (int64_t length = 1; length < 6; ++length)
      requests.emplace_back(sentence(length, length == 2 ? token : 3), RunOptions());
    runtime::run_together(runtime::Program::of(model), requests, {});
    EXPECT_EQ(values_of(requests[4].promise.get_future().get()), values_of(model.run(sentence(5))));
    std::future<NamedTensors> second = requests[1].promise.get_future();
    EXPECT_EQ(fault_of(second), token == 3 ? std::nullopt : std::optional(ErrorKind::model));
    EXPECT_EQ(model.explain().find("a group of requests") != std::string::npos, token != 3);
  }
}

TEST(Requests, MoreThanTheQueueHoldsOutliveTheirModel) {
  std::vector<std::future<NamedTensors>> futures;
  std::stop_source stopped;
  stopped.request_stop();
  {
    const Model model = small_encoder();
    futures.push_back(model.submit(sentence(4), {.stop = stopped.get_token()}));
    for (int count = 0; count < 1500; ++count) futures.push_back(model.submit(sentence(4)));
  }
  EXPECT_EQ(fault_of(futures[0]), ErrorKind::stopped);
  const std::vector<float> expected = values_of(small_encoder().run(sentence(4)));
  for (std::future<NamedTensors>& future : std::span(futures).subspan(1)) EXPECT_EQ(values_of(future.get()), expected);
}

[[noreturn]] void exit_while_computing() {
  static const Model model = small_encoder();
  model.submit(sentence(30)).wait();
  for (int count = 0; count < 500; ++count) model.submit(sentence(30));
  std::exit(0);
}

TEST(Requests, AProgramMayExitWhileTheyRun) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_while_computing(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace serrate
