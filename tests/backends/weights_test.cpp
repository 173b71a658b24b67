#include "backends/weights.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>

#include "backends/cpu/cpu_backend.h"
#include "graph/builder.h"

namespace serrate::backends {
namespace {

template <class T>
ops::Constant filled(DType dtype, const Dims& shape, T value) {
  ops::Constant constant = ops::Constant::empty(dtype, shape);
  std::fill_n(constant.block().as<T>(), element_count(shape), value);
  return constant;
}

/// `x` times the weights, which are dequantised if they are bytes.
graph::Graph product_with(const ops::Constant& weights) {
  graph::Builder builder(graph::ShapeChains::keep);
  const graph::ValueId x = builder.input("x", {DType::float32, {graph::Expr::symbol("n", 0), weights.shape[0]}});
  graph::ValueId matrix = builder.constant(weights);
  if (weights.dtype == DType::int8) {
    matrix = builder.add("dequantize", {matrix, builder.constant(ops::Constant::scalar(DType::float32, 0.5)),
                                        builder.constant(ops::Constant::scalar(DType::int8, 0))});
  }
  const graph::ValueId y = builder.add("matmul", {x, matrix});
  return std::move(builder).finish({{"y", y}});
}

const graph::Value& weights_of(const graph::Graph& graph) { return graph[graph.nodes.back().inputs[1]]; }

TEST(WeightCache, PreparesOnceForEachWeightAndSetting) {
  WeightCache cache;
  int made = 0;
  const auto make = [&] { return ++made; };
  const std::array first = {filled(DType::float32, {20, 20}, 1.0F)};
  const std::array second = {filled(DType::float32, {20, 20}, 1.0F)};
  const ops::Constant prepared = cache.prepare(first, "a", make);
  EXPECT_EQ(prepared.device, ops::Device::backend);
  EXPECT_EQ(cache.prepare(first, "a", make).data, prepared.data);
  EXPECT_EQ(*cache.prepare(first, "b", make).block().as<int>(), 2);
  EXPECT_EQ(*cache.prepare(second, "a", make).block().as<int>(), 3);
}

TEST(WeightCache, DoesNotMistakeANewWeightAtAnOldAddress) {
  WeightCache cache;
  std::array<float, 400> memory{};
  const auto prepare = [&](int form) {
    const Bytes owner(reinterpret_cast<std::byte*>(memory.data()), [](std::byte* /*data*/) {});
    return cache.prepare(std::array{ops::Constant{DType::float32, {20, 20}, owner}}, "", [&] { return form; });
  };
  const ops::Constant old = prepare(1);
  EXPECT_EQ(*prepare(2).block().as<int>(), 2);
  EXPECT_EQ(*old.block().as<int>(), 1);
}

TEST(WeightCache, ASweepLeavesNoPointerToAnOriginal) {
  WeightCache cache;
  std::array<float, 400> memory{};
  // The deleter, and so its copy of the token, lasts as long as any pointer does, weak ones included.
  const auto token = std::make_shared<int>();
  Bytes owner(reinterpret_cast<std::byte*>(memory.data()), [token](std::byte* /*data*/) {});
  const ops::Constant prepared =
      cache.prepare(std::array{ops::Constant{DType::float32, {20, 20}, std::move(owner)}}, "", [] { return 1; });
  cache.sweep();
  EXPECT_EQ(token.use_count(), 1);
  EXPECT_EQ(*prepared.block().as<int>(), 1);
}

TEST(CpuBackend, GraphsShareAPreparedWeightAndLetTheOriginalGo) {
  ops::Constant weights = filled(DType::float32, {20, 30}, 1.0F);
  const std::weak_ptr<std::byte> original = weights.data;
  std::array graphs = {product_with(weights), product_with(weights)};
  weights = {};
  WeightCache cache;
  for (graph::Graph& graph : graphs) cpu::make_backend(DType::float32)->prepare(graph, cache, {});
  EXPECT_TRUE(original.expired());
  EXPECT_EQ(weights_of(graphs[0]).device, ops::Device::backend);
  EXPECT_EQ(weights_of(graphs[0]).memory, weights_of(graphs[1]).memory);
  const std::weak_ptr<std::byte> prepared = weights_of(graphs[0]).memory;
  graphs = {};
  EXPECT_TRUE(prepared.expired());
}

TEST(CpuBackend, QuantisedWeightsStayIntegersUntilItPreparesThem) {
  graph::Graph graph = product_with(filled(DType::int8, {20, 30}, int8_t{3}));
  ASSERT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph[graph.nodes[0].inputs[0]].dtype, DType::int8);
  WeightCache cache;
  cpu::make_backend(DType::float32)->prepare(graph, cache, {});
  EXPECT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(weights_of(graph).device, ops::Device::backend);
}

TEST(Linear, ItsOwnEvaluateNeedsNoBackEnd) {
  graph::Builder builder(graph::ShapeChains::keep);
  const graph::ValueId y = builder.add("linear", {builder.constant(filled(DType::float32, {1, 20}, 2.0F)),
                                                  builder.constant(filled(DType::float32, {20, 1}, 3.0F))});
  EXPECT_EQ(builder[y].scalar(), 120);
}

}  // namespace
}  // namespace serrate::backends
