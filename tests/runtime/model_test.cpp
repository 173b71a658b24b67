// The C++ interface, and the runtime's own parts. test_small_encoder.py checks encoder.onnx against the oracle.

#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <functional>
#include <iterator>
#include <numeric>
#include <random>

#include "runtime/batches/chunks.h"
#include "serrate/serrate.h"

namespace serrate {
namespace {

const std::filesystem::path encoder = std::filesystem::path(SERRATE_TESTS_FOLDER) / "runtime" / "encoder.onnx";

Tensor random_ids(const std::vector<int64_t>& lengths) {
  std::mt19937 random(0);
  std::vector<int64_t> tokens(std::accumulate(lengths.begin(), lengths.end(), int64_t{0}));
  for (int64_t& token : tokens) token = static_cast<int64_t>(random() % 20);
  return from_lengths(asarray(tokens), lengths);
}

std::optional<ErrorKind> failure(const std::function<void()>& call) {
  try {
    call();
    return std::nullopt;
  } catch (const Error& error) {
    return error.kind();
  }
}

TEST(Model, MapEqualsRunOnEachSampleAndKeepsItsMetadata) {
  const Model model = Model::load(encoder, {.threads = 2});
  EXPECT_NE(model.explain().find("attention x1"), std::string::npos);
  std::vector<int64_t> lengths(900);
  for (size_t k = 0; k < lengths.size(); ++k) lengths[k] = static_cast<int64_t>(k * 7 % 41);
  Tensor ids = random_ids(lengths);
  ids.meta().set("length", lengths);
  const Tensor y = model.map({{"ids", ids}}).at("y");
  for (int64_t k = 0; k < 900; k += 10) {
    const Tensor alone = model.run({{"ids", ids.index({Slice{k, k + 1}})}}).at("y").index({0});
    EXPECT_EQ(y.index({k}).tolist<std::vector<std::vector<float>>>(), alone.tolist<std::vector<std::vector<float>>>());
    EXPECT_EQ(y.index({k}).meta().at("length").integer(), y.index({k}).size(0));
  }
}

TEST(Model, WindowsThatDoNotOverlapGiveWhatTheirPartsGive) {
  const Model model = Model::load(encoder, {.threads = 2});
  const Tensor ids = random_ids({24, 8, 16});
  for (const Window& window : {Window{.size = {8}, .overlap = 0}, Window{.size = {8}, .margin = 0}}) {
    const Tensor y = model.map({{"ids", ids}}, {.window = window}).at("y");
    const Tensor part = model.run({{"ids", ids.index({Slice{2, 3}, Slice{8, 16}})}}).at("y").index({0});
    EXPECT_EQ(y.index({2, Slice{8, 16}}).tolist<std::vector<std::vector<float>>>(),
              part.tolist<std::vector<std::vector<float>>>());
  }
  EXPECT_EQ(failure([&] {
              model.map({{"ids", ids}}, {.window = Window{.size = {8}, .margin = "auto"}});
            }),
            ErrorKind::model);
  EXPECT_EQ(failure([&] { model.map({{"ids", ids}}, {.window = Window{}}); }), ErrorKind::value);
}

TEST(Model, ReportsEachKindOfFailure) {
  const Model model = Model::load(encoder);
  const std::stop_source stopped;
  stopped.request_stop();
  EXPECT_EQ(failure([&] {
              model.map({{"ids", random_ids({3, 2})}}, {.stop = stopped.get_token()});
            }),
            ErrorKind::stopped);
  EXPECT_EQ(failure([&] {
              model.map({{"ids", from_lengths(asarray(std::vector<int64_t>{1, 20}), {1, 1})}});
            }),
            ErrorKind::model);
  EXPECT_EQ(failure([&] { model.map({{"ids", random_ids({3, 41})}}); }), ErrorKind::model);
  EXPECT_EQ(failure([] { Model::load(encoder / "absent"); }), ErrorKind::os);
}

TEST(Model, ADamagedFileWorksOrIsAModelError) {
  std::ifstream file(encoder, std::ios::binary);
  const std::vector<char> whole(std::istreambuf_iterator<char>(file), {});
  std::mt19937 random(0);
  int refused = 0;
  for (int attempt = 0; attempt < 400; ++attempt) {
    std::vector<char> damaged = whole;
    damaged[random() % whole.size()] = static_cast<char>(attempt % 2 == 0 ? random() : random() % 4);
    const auto kind = failure([&] {
      Model::from_bytes(std::as_bytes(std::span(damaged))).map({{"ids", random_ids({3, 0, 9})}});
    });
    EXPECT_EQ(kind.value_or(ErrorKind::model), ErrorKind::model);
    refused += kind ? 1 : 0;
  }
  EXPECT_GT(refused, 40);
}

TEST(Chunks, HoldEverySampleOnceAndGiveAnOutlierAllThreads) {
  std::vector<float> sizes(1000, 10);
  sizes[700] = 9000;
  std::vector<int64_t> samples(sizes.size());
  std::iota(samples.begin(), samples.end(), 0);
  const runtime::Chunks chunks = runtime::cut_into_chunks(samples, sizes, 400, 4);
  ASSERT_EQ(chunks.wide.size(), 1);
  EXPECT_EQ(std::vector(chunks.wide[0].begin(), chunks.wide[0].end()), std::vector<int64_t>{700});
  std::vector<int> seen(sizes.size());
  seen[700] = 1;
  for (const auto& chunk : chunks.narrow) {
    EXPECT_LE(chunk.size(), 40);
    for (const int64_t sample : chunk) ++seen[sample];
  }
  EXPECT_EQ(seen, std::vector(sizes.size(), 1));
  EXPECT_LT(chunks.narrow.back().size(), chunks.narrow.front().size());
}

}  // namespace
}  // namespace serrate
