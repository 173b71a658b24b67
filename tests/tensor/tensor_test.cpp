// The public interface, as a C++ program uses it.

#include "serrate/tensor.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <random>
#include <thread>

namespace serrate {
namespace {

using Numbers = std::vector<int64_t>;
using Rows = std::vector<Numbers>;
using Documents = std::vector<Rows>;
using Names = std::vector<std::string>;

constexpr int64_t highest = std::numeric_limits<int64_t>::max();
constexpr int64_t lowest = std::numeric_limits<int64_t>::min();

Tensor example() { return asarray(Rows{{3, 1, 2}, {5}, {4, 6}}); }

Tensor counting(int64_t count) {
  Numbers values(count);
  std::iota(values.begin(), values.end(), 0);
  return asarray(values);
}

template <class Body>
std::optional<ErrorKind> failure_of(const Body& body) {
  try {
    body();
  } catch (const Error& error) {
    return error.kind();
  }
  return std::nullopt;
}

TEST(Tensor, BorrowedRowsShareMemoryAndCarryTheirNames) {
  Numbers tokens{1, 2, 3, 4, 5, 6};
  Tensor ids = from_offsets(borrow(std::span(tokens)), Numbers{0, 1, 1, 6});
  ids.meta().set("id", Names{"a", "b", "c"});
  const Tensor tails = ids.index({all, Slice{.start = -2}});
  EXPECT_EQ(tails.shape(), (Shape{3, std::nullopt}));
  EXPECT_EQ(tails.tolist<Rows>(), (Rows{{1}, {}, {5, 6}}));
  EXPECT_EQ(tails.index({-1}).values<int64_t>().data(), &tokens[4]);
  EXPECT_EQ(tails.index({-1}).meta().at("id").text(), "c");
  EXPECT_EQ(tails.lengths(1).tolist<Numbers>(), (Numbers{1, 0, 2}));
}

TEST(Tensor, ADefaultTensorIsEmptyAndUsable) {
  std::map<std::string, Tensor> named;
  const Tensor& x = named["x"];
  EXPECT_EQ(x.shape(), Shape{0});
  EXPECT_TRUE(x.values<float>().empty());
  EXPECT_EQ(x.sum().item<float>(), 0);
  EXPECT_EQ(x.reshape({2, 0}).to_padded().str(), "Tensor([[],\n        []], shape=(2, 0), dtype=float32)");
}

TEST(Tensor, AViewKeepsTheOwnerOfItsMemory) {
  auto owner = std::make_shared<Numbers>(Numbers{1, 2, 3, 4});
  const std::weak_ptr<Numbers> watcher = owner;
  Tensor x =
      borrow({.data = &owner->back(), .dtype = DType::int64, .shape = {2}, .strides = Numbers{-2}, .owner = owner})
          .index({newaxis, ellipsis});
  owner.reset();
  EXPECT_EQ(x.tolist<Rows>(), (Rows{{4, 2}}));
  x = {};
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensor, ABadBufferIsRefused) {
  const Numbers memory(4);
  const auto* unaligned = reinterpret_cast<const std::byte*>(memory.data()) + 1;
  for (const Buffer& buffer :
       {Buffer{.shape = {1}}, Buffer{.data = unaligned, .shape = {1}}, Buffer{.data = memory.data(), .shape = {-1}},
        Buffer{.data = memory.data(), .shape = {highest, 2}},
        Buffer{.data = memory.data(), .shape = {2}, .strides = Numbers{lowest}},
        Buffer{.data = memory.data(), .shape = {2}, .strides = Numbers{1, 1}}}) {
    EXPECT_EQ(failure_of([&] { borrow(buffer); }), ErrorKind::value);
  }
}

TEST(Tensor, ValuesNeedTheRightTypeAndNoGaps) {
  EXPECT_EQ(example().index({Slice{.start = 1}}).values<int64_t>().size(), 3);
  EXPECT_EQ(failure_of([] { example().values<float>(); }), ErrorKind::type);
  EXPECT_EQ(failure_of([] { example().index({all, Slice{.stop = 1}}).values<int64_t>(); }), ErrorKind::value);
  EXPECT_EQ(failure_of([] { example().item<int>(); }), ErrorKind::value);
  EXPECT_EQ(failure_of([] { example().tolist<Numbers>(); }), ErrorKind::value);
}

TEST(Tensor, ExtremeIndicesDoNotOverflow) {
  EXPECT_EQ(example().index({Slice{lowest, highest, highest}, Slice{highest, lowest, lowest}}).tolist<Rows>(),
            Rows{{2}});
  for (const int64_t index : {lowest, highest}) {
    EXPECT_EQ(failure_of([&] { example().index({all, index}); }), ErrorKind::index);
    EXPECT_EQ(example().index({Slice{.stop = 0}, index}).copy().shape(), Shape{0});
  }
  EXPECT_EQ(failure_of([] { from_lengths(counting(2), {highest, highest, 4}); }), ErrorKind::value);
}

template <class T>
std::vector<T> sliced(const std::vector<T>& items, size_t skipped, int64_t step) {
  std::vector<T> result;
  for (size_t index = skipped; index < items.size(); index += std::abs(step)) {
    result.push_back(items[step > 0 ? index : items.size() - 1 - index]);
  }
  return result;
}

Documents random_documents(std::mt19937& random) {
  Documents documents(1 + random() % 9);
  int64_t next = 0;
  for (Rows& rows : documents) {
    rows.resize(random() % 9);
    for (Numbers& row : rows) {
      row.resize(random() % 40);
      for (int64_t& value : row) value = next++;
    }
  }
  return documents;
}

TEST(Tensor, ChainedSlicesAndTheirSumsEqualNestedVectors) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 100; ++trial) {
    Documents documents = random_documents(random);
    Tensor x = asarray(documents);
    for (int link = 0; link < 20; ++link) {
      const int64_t skipped = random() % 8 == 0 ? 1 : 0;
      const int64_t step = random() % 16 == 0 ? 2 : -1;
      const Slice slice{.start = step > 0 ? skipped : -1 - skipped, .step = step};
      x = x.index({slice, slice, slice});
      documents = sliced(documents, skipped, step);
      for (Rows& rows : documents) {
        rows = sliced(rows, skipped, step);
        for (Numbers& row : rows) row = sliced(row, skipped, step);
      }
    }
    ASSERT_EQ(x.tolist<Documents>(), documents);
    Numbers totals;
    for (const Rows& rows : documents) {
      totals.push_back(0);
      for (const Numbers& row : rows) totals.back() += std::accumulate(row.begin(), row.end(), int64_t{0});
    }
    EXPECT_EQ(x.sum({1, 2}).tolist<Numbers>(), totals);
    EXPECT_EQ(x.sum(-1).sum(-1).tolist<Numbers>(), totals);
    EXPECT_EQ(x.to_padded(0, {.side = Side::left}).sum({1, 2}).tolist<Numbers>(), totals);
    EXPECT_EQ(stack({x, ones_like(x)}, 1).index({all, 0}).tolist<Documents>(), documents);
  }
}

TEST(Tensor, ReductionsHaveNumPysTypes) {
  const Tensor flags = asarray(std::vector<std::vector<bool>>{{true, false, true, true}, {}});
  EXPECT_EQ(flags.sum(1, {.keepdims = true}).values<int64_t>().size(), 2);
  EXPECT_EQ(flags.mean().dtype(), DType::float64);
  EXPECT_EQ(flags.mean().item<double>(), 0.75);
  EXPECT_TRUE(std::isnan(flags.mean(1).index({1}).item<double>()));
  EXPECT_EQ(failure_of([&] { flags.sum(0); }), ErrorKind::value);
}

TEST(Meta, EachHandleHasItsOwn) {
  Tensor x = example();
  x.meta().put("source", "demo");
  Tensor y = x;
  y.meta().put("source", 2.5);
  y.meta().set("flag", std::vector<bool>{true, false, true});
  EXPECT_EQ(x.meta().str(), "{'source': 'demo'}");
  EXPECT_EQ(y.meta().str(), "{'source': 2.5, 'flag': [True, False, True]}");
  EXPECT_TRUE(y.meta().erase("source"));
  x.set_meta(y.meta());
  EXPECT_EQ(x.meta().keys(), Names{"flag"});
  EXPECT_EQ(failure_of([&] { x.meta().at("source"); }), ErrorKind::key);
  EXPECT_EQ(failure_of([&] { x.meta().at("flag").text(); }), ErrorKind::type);
  EXPECT_EQ(failure_of([&] { x.meta().set("id", Names{"a"}); }), ErrorKind::value);
}

TEST(Meta, FollowsStacksMergesAndSplits) {
  std::vector<Tensor> samples(3, counting(4));
  samples[1].meta().put("id", "b");
  samples[2].meta().put("id", 7);
  const Tensor rows = stack(samples).reshape({6, 2});
  EXPECT_EQ(rows.meta().at("id"), MetaValue(MetaValue::List{{}, {}, "b", "b", 7, 7}));
  EXPECT_EQ(rows.transpose(0, 1).reshape({2, 3, 2}).meta().axes("id"), std::vector{1});
  EXPECT_FALSE(rows.index({1}).meta().contains("id"));
}

TEST(Meta, AWriteReachesEveryHandleButNoCopyOfTheEntries) {
  Tensor x = asarray(Rows{{1, 2}, {3, 4}});
  x.meta().set("id", Names{"a", "b"});
  const Tensor handle = x;
  const Meta before = x.meta();
  x.index({0}).assign({}, x.index({1}));

  const MetaValue expected = MetaValue::List{{}, "b"};
  std::vector<MetaValue> found(4);
  std::vector<std::jthread> readers;
  readers.reserve(found.size());
  for (MetaValue& one : found) readers.emplace_back([&] { one = handle.meta().at("id"); });
  readers.clear();
  EXPECT_EQ(found, std::vector(4, expected));
  EXPECT_EQ(x.copy().meta().at("id"), expected);
  EXPECT_EQ(before.at("id"), MetaValue(Names{"a", "b"}));
}

TEST(MetaValue, NumbersAreEqualByValue) {
  const MetaValue three = MetaValue::Array{.type = "uint8", .bytes = {std::byte{3}}, .scalar = true};
  EXPECT_EQ(three, MetaValue(3.0));
  EXPECT_EQ(MetaValue(std::nan("")), MetaValue(std::nan("")));
  EXPECT_NE(MetaValue(highest), MetaValue(static_cast<double>(highest)));
  EXPECT_NE(three, MetaValue("3"));
  EXPECT_EQ(MetaValue(~uint64_t{0}).big_integer().digits, "18446744073709551615");
  EXPECT_EQ(failure_of([] { return MetaValue(MetaValue::Array{.type = "int32", .shape = {2}}); }), ErrorKind::value);
}

}  // namespace
}  // namespace serrate
