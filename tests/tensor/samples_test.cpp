#include "tensor/samples.h"

#include <gtest/gtest.h>

#include <numeric>

namespace serrate::tensor {
namespace {

using Numbers = std::vector<int64_t>;
using Rows = std::vector<Numbers>;

Bytes counting(int64_t count) {
  Bytes data = allocate(count * 8);
  std::iota(reinterpret_cast<int64_t*>(data.get()), reinterpret_cast<int64_t*>(data.get()) + count, 0);
  return data;
}

TEST(Samples, LieOneAfterTheOther) {
  const Tensor batch = from_samples(counting(6), DType::int64, 3, {{1, 0, 2}, {2}});
  EXPECT_EQ(batch.shape(), (Shape{3, std::nullopt, 2}));
  EXPECT_EQ(batch.tolist<std::vector<Rows>>(), (std::vector<Rows>{{{0, 1}}, {}, {{2, 3}, {4, 5}}}));
  EXPECT_EQ(from_samples(counting(0), DType::int64, 0, {{}, {2}}).shape(), (Shape{0, std::nullopt, 2}));
}

TEST(Samples, AreReadFromAnyView) {
  const Tensor images = from_samples(counting(36), DType::int64, 3, {{2}, {2, 0, 3}, {3, 5, 4}});
  const Tensor nested =
      from_lengths(asarray(Rows{{1}, {2, 3}, {4, 5}, {6}}).index({Slice{.start = 1, .stop = 3}}), {2});
  const int64_t one = 1;
  const Slice back{.step = -1};
  for (const Tensor& batch :
       {images, images.index({back, back, Slice{.start = 1}, Slice{.step = -2}}), images.permute({0, 3, 1, 2}),
        images.index({newaxis, 2}).transpose(0, 3), images.index({all, 0, all, -1}), nested, images.sum({1, 2, 3}),
        borrow({.data = &one, .dtype = DType::int64, .shape = {2, 3}, .strides = Numbers{0, 0}})}) {
    const SampleReader reader(batch);
    for (int64_t sample = 0; sample < batch.size(0); ++sample) {
      const Tensor expected = batch.index({sample});
      ASSERT_EQ(reader.shape(sample), dense_values(expected).shape);
      Numbers values(expected.numel());
      reader.read(sample, reinterpret_cast<std::byte*>(values.data()));
      EXPECT_EQ(values, expected.reshape({expected.numel()}).tolist<Numbers>());
    }
  }
}

TEST(Samples, MustEachBeRectangular) {
  const SampleReader reader(asarray(std::vector<Rows>{{{1}, {2}}, {{3}, {4, 5}}}));
  EXPECT_EQ(reader.shape(0), (Dims{2, 1}));
  EXPECT_THROW(reader.shape(1), Error);
}

TEST(DenseValues, AreCopiedOnlyOutOfOrder) {
  const Bytes data = counting(6);
  const Tensor x = from_dense(data, DType::int64, Dims{3, 2});
  EXPECT_EQ(dense_values(x.index({Slice{.start = 1}})).data.get(), data.get() + 16);
  const DenseValues transposed = dense_values(x.transpose(0, 1));
  EXPECT_EQ(from_dense(transposed.data, DType::int64, transposed.shape).tolist<Rows>(), (Rows{{0, 2, 4}, {1, 3, 5}}));
}

TEST(SampleMetadata, IsJoinedAsForSeveralOperands) {
  std::vector<Tensor> batches(2, asarray(Rows{{1, 2}, {3, 4}}));
  batches[1] = batches[1].transpose(0, 1);
  for (Tensor& batch : batches) batch.meta().set("equal", Numbers{1, 2});
  batches[0].meta().put("one agrees", 6);
  batches[1].meta().set("one agrees", Numbers{5, 6});
  batches[0].meta().set("unequal", Numbers{1, 2});
  batches[1].meta().set("unequal", Numbers{1, 3});
  batches[0].meta().set("within a sample", Numbers{1, 2}, 1);
  batches[1].meta().put("whole", "x");

  Tensor result = asarray(Numbers{0, 0});
  carry_sample_metadata(result, batches);
  EXPECT_EQ(result.meta().str(), "{'equal': [1, 2], 'one agrees': [None, 6], 'unequal': [1, None], 'whole': 'x'}");
}

}  // namespace
}  // namespace serrate::tensor
