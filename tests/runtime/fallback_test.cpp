// What a frame does when an operator fails for a whole chunk.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "graph/builder.h"
#include "graph/node_error.h"
#include "runtime/plans/frame.h"

namespace serrate::runtime {
namespace {

using Samples = std::vector<std::vector<float>>;

/// It claims to take any number of rows, and in fact refuses more than three.
class NegateFew : public ops::Operator {
 public:
  NegateFew() : Operator("negate_few", {}) {}

  ops::Types infer(const ops::Inference& in) const override { return {in[0]}; }

  void evaluate(const ops::Call& call) const override {
    const int64_t count = element_count(call[0].shape);
    if (count > 3) fail(ErrorKind::value, "{} rows are too many", count);
    std::transform(call[0].as<float>(), call[0].as<float>() + count, call.out().as<float>(), std::negate<>());
  }

  std::vector<ops::Rows> rows(const ops::Inference& in, const ops::Type& out) const override {
    return ops::rows_before(1, in, out);
  }
};

/// Runs two samples, which are numbers 7 and 8 of their batch, as one chunk.
Samples negate_as_one_chunk(const PlanContext& context, const Samples& samples) {
  graph::Builder builder(graph::ShapeChains::keep);
  const graph::ValueId x = builder.input("x", {DType::float32, {graph::Expr::symbol("n", 0)}});
  builder.set_label("the node");
  const graph::ValueId y = builder.add(std::make_shared<NegateFew>(), {x})[0];
  const Plan plan(std::move(builder).finish({{"y", y}}), {Feed{.varies = true}}, {}, context);

  backends::WorkspacePool pool(*context.backend);
  const Frame shared(plan, pool);
  Frame frame(plan, pool, &shared);
  const std::array<int64_t, 2> numbers = {7, 8};
  frame.begin(numbers);
  Slot& input = frame.input(0);
  input.reset(DType::float32, 1);
  for (size_t k = 0; k < numbers.size(); ++k) {
    const std::array shapes = {Dims{std::ssize(samples[k])}};
    EXPECT_TRUE(plan.bind(shapes, frame.symbols(k)));
    input.append(shapes[0]);
  }
  input.data = frame.take(input.offsets.back());
  for (size_t k = 0; k < numbers.size(); ++k) std::ranges::copy(samples[k], reinterpret_cast<float*>(input.start(k)));

  frame.run(plan.schedule(std::array<size_t, 1>{0}).varying, {});
  Samples results;
  for (size_t k = 0; k < numbers.size(); ++k) {
    const Strided result = frame.block(plan.graph().outputs[0].value, k);
    results.emplace_back(result.as<float>(), result.as<float>() + result.shape[0]);
  }
  return results;
}

/// A context as it is with or without `SERRATE_CHECK_TYPES`.
std::unique_ptr<PlanContext> context_that_checks(bool checks) {
  const char* before = std::getenv("SERRATE_CHECK_TYPES");
  const std::string kept = before != nullptr ? before : "";
  setenv("SERRATE_CHECK_TYPES", checks ? "1" : "0", 1);
  auto context = std::make_unique<PlanContext>(ModelOptions{});
  setenv("SERRATE_CHECK_TYPES", kept.c_str(), 1);
  return context;
}

TEST(Fallback, GivesTheRightResultsAndSaysSo) {
  const auto context = context_that_checks(false);
  EXPECT_EQ(negate_as_one_chunk(*context, {{1}, {2, 3}}), (Samples{{-1}, {-2, -3}}));
  EXPECT_EQ(context->fallbacks.text(), "");
  for (int call = 0; call < 2; ++call) {
    EXPECT_EQ(negate_as_one_chunk(*context, {{1, 2}, {3, 4, 5}}), (Samples{{-1, -2}, {-3, -4, -5}}));
  }
  EXPECT_EQ(context->fallbacks.text(),
            "Fallback: the node ran per sample, because it failed for a whole chunk: 5 rows are too many\n");
}

TEST(Fallback, IsAnExceptionUnderTest) {
  EXPECT_THROW(negate_as_one_chunk(*context_that_checks(true), {{1, 2}, {3, 4, 5}}), std::logic_error);
}

TEST(Fallback, ASampleAtFaultIsNamedAndIsNoFallback) {
  const auto context = context_that_checks(false);
  try {
    negate_as_one_chunk(*context, {{1}, {2, 3, 4, 5}});
    ADD_FAILURE() << "the second sample was accepted";
  } catch (const graph::NodeError& error) {
    EXPECT_EQ(error.sample(), 8);
    EXPECT_EQ(error.label(), "the node");
  }
  EXPECT_EQ(context->fallbacks.text(), "");
}

}  // namespace
}  // namespace serrate::runtime
