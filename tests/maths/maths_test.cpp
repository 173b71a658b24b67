// The C++ interface to the maths. The Python tests compare it with NumPy.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "serrate/serrate.h"

namespace sr = serrate;

namespace {

using Rows = std::vector<std::vector<int64_t>>;
using Row = std::vector<int64_t>;

sr::Tensor example() { return sr::asarray(Rows{{3, 1, 2}, {}, {5}, {4, 6}}); }

TEST(Maths, OperatorsBroadcastAndNumbersTakeTheTensorsType) {
  const sr::Tensor x = example();
  EXPECT_EQ((2 * x - x.min(1, {.keepdims = true})).tolist<Rows>(), (Rows{{5, 1, 3}, {}, {5}, {4, 8}}));
  EXPECT_EQ(sr::where((x > 2) & (x != 5), -x % 4, 0).tolist<Rows>(), (Rows{{1, 0, 0}, {}, {0}, {0, 2}}));
  EXPECT_EQ((x.astype(sr::DType::float16) / 0.5).dtype(), sr::DType::float16);
  EXPECT_EQ(sr::clip(x.flip(1), 2, std::nullopt).tolist<Rows>(), (Rows{{2, 2, 3}, {}, {5}, {6, 4}}));
  EXPECT_NEAR(sr::log(sr::exp(x)).sum().item<double>(), 21, 1e-12);
  EXPECT_THROW(x.astype(sr::DType::uint8) + 256, sr::Error);
}

TEST(Maths, IntegersAtTheirLimitsAreNeverUndefined) {
  for (const sr::DType dtype : {sr::DType::int8, sr::DType::uint16, sr::DType::int32, sr::DType::int64}) {
    const sr::Tensor b = sr::asarray(Row{INT64_MIN, INT32_MIN, -128, -1, 0, 1, 63, 64, INT64_MAX}).astype(dtype);
    const sr::Tensor a = sr::expand_dims(b, {1});
    EXPECT_TRUE(((sr::floor_divide(a, b) * b + a % b == a) | (b == 0)).all().item<bool>());
    EXPECT_TRUE((sr::square(-sr::abs(a)) == sr::pow(a, 2)).all().item<bool>());
    EXPECT_TRUE((sr::bitwise_right_shift(sr::bitwise_left_shift(a & 1, b), b) <= 1).all().item<bool>());
  }
}

TEST(Maths, WorksAlongEachRow) {
  const sr::Tensor x = example();
  EXPECT_EQ(x.prod(1).tolist<Row>(), (Row{6, 1, 5, 24}));
  EXPECT_EQ(x.argmax(1).tolist<Row>(), (Row{0, -1, 0, 1}));
  EXPECT_EQ(x.max(0, {.align = sr::Align::left}).tolist<Row>(), (Row{5, 6, 2}));
  EXPECT_EQ(x.cumsum(1).tolist<Rows>(), (Rows{{3, 4, 6}, {}, {5}, {4, 10}}));
  EXPECT_EQ(sr::sort(x).tolist<Rows>(), (Rows{{1, 2, 3}, {}, {5}, {4, 6}}));
  EXPECT_EQ(sr::topk(x, 2).indices.tolist<Rows>(), (Rows{{0, 2}, {}, {0}, {1, 0}}));
  EXPECT_DOUBLE_EQ(x.std(1, {.ddof = 1}).index({0}).item<double>(), 1);
}

TEST(Maths, ShortRowsStayInsideTheirMemory) {
  Row lengths(70);
  std::iota(lengths.rbegin(), lengths.rend(), 1);
  const sr::Tensor rows = sr::from_lengths(sr::ones({70 * 71 / 2}, sr::DType::float32), lengths);
  EXPECT_EQ(rows.sum(1).tolist<Row>(), lengths);
  EXPECT_LT(sr::abs(sr::softmax(rows).sum(1) - 1).max().item<float>(), 1e-6);
}

TEST(Maths, MultipliesRaggedMatrices) {
  const sr::Tensor x = sr::from_lengths(sr::arange(0, 6, 1, sr::DType::float32).reshape({3, 2}), {1, 0, 2});
  EXPECT_EQ(sr::matmul(x, x.transpose(1, 2)).tolist<std::vector<Rows>>(),
            (std::vector<Rows>{{{1}}, {}, {{13, 23}, {23, 41}}}));
  EXPECT_EQ(sr::matmul(x.transpose(1, 2), x).sum({1, 2}).tolist<Row>(), (Row{1, 0, 106}));
  EXPECT_EQ(sr::matmul(x, sr::eye(2, 1, -1)).flatten().tolist<Row>(), (Row{1, 3, 5}));
  const sr::Tensor square = sr::linspace(1, 30000, 30000).reshape({200, 150});
  EXPECT_TRUE((square.transpose(0, 1).copy().transpose(0, 1) == square).all().item<bool>());
}

}  // namespace
