#include "kernels/convolution/convolution.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/function_ref.h"
#include "every_target.h"
#include "kernels/convolution/filters.h"
#include "kernels/convolution/narrow_convolution.h"
#include "kernels/reductions/group_norm.h"

namespace serrate::kernels {
namespace {

int64_t pick(std::mt19937& random, std::initializer_list<int64_t> choices) {
  return choices.begin()[random() % choices.size()];
}

/// (batch, rows, columns) as (batch, columns, rows).
std::vector<float> transposed(const std::vector<float>& values, int64_t batch, int64_t rows, int64_t columns) {
  std::vector<float> result(values.size());
  for (int64_t k = 0; k < std::ssize(values); ++k) {
    result[k] = values[k / (rows * columns) % batch * rows * columns + k % rows * columns + k / rows % columns];
  }
  return result;
}

/// Random data for one layer, and its results in float64 with a residual and perhaps a leaky rectifier.
struct Case {
  Case(std::mt19937& random, int64_t samples, int64_t in, int64_t in_places, int64_t out, int64_t out_places)
      : x(random, {samples, in, in_places}),
        residual(random, {samples, out, out_places}),
        epilogue{RandomFloats(random, {out}).values, RandomFloats(random, {out}).values,
                 RandomFloats(random, {out}).values},
        sums(residual.values.size()) {
    if (random() % 2 == 0) epilogue.slopes.clear();
  }

  static std::vector<double> wide(const RandomFloats& floats) { return {floats.values.begin(), floats.values.end()}; }
  static Strided block(const std::vector<double>& values) {
    return contiguous(values.data(), DType::float64, Dims{std::ssize(values)});
  }

  void check(bool channels_last, FunctionRef<void(const LayerData&)> compute) const {
    const auto arranged = [&](const RandomFloats& floats) {
      return channels_last ? transposed(floats.values, floats.shape[0], floats.shape[1], floats.shape[2])
                           : floats.values;
    };
    const Dims& shape = residual.shape;
    std::vector<float> out(sums.size(), NAN);
    compute({out.data(), arranged(x).data(), arranged(residual).data()});
    if (channels_last) out = transposed(out, shape[0], shape[2], shape[1]);
    for (size_t k = 0; k < out.size(); ++k) {
      const size_t channel = k / shape[2] % shape[1];
      const double value = sums[k] * epilogue.scale[channel] + epilogue.shift[channel] + residual.values[k];
      const bool leaks = value < 0 && !epilogue.slopes.empty();
      ASSERT_NEAR(out[k], leaks ? value * epilogue.slopes[channel] : value, 5e-4) << "at " << k;
    }
  }

  RandomFloats x;
  RandomFloats residual;
  Epilogue epilogue;
  std::vector<double> sums;
};

Convolution random_shape(std::mt19937& random, bool is_dense) {
  Convolution shape{pick(random, {1, 2}), is_dense ? 1 : pick(random, {1, 1, 2, 19}), pick(random, {1, 3, 8, 17}),
                    pick(random, {1, 5, 11, 16, 35, 70})};
  if (shape.groups == 19) shape.in_channels = shape.out_channels = 1;
  shape.is_transposed = !is_dense && random() % 2 == 0;
  for (size_t index = random() % 3; index < 3; ++index) {
    ConvolutionAxis& axis = shape.axes[index];
    axis = {pick(random, {1, 2, 5, index == 2 ? 18 : 3}), 1, 3, 1, 1, pick(random, {0, 1, 1, 3})};
    if (!is_dense)
      axis = {axis.in, 1, pick(random, {1, 2, 3}), pick(random, {1, 1, 2, 3}), pick(random, {1, 2}), axis.before};
    axis.out = (shape.is_transposed ? axis.in * axis.stride : axis.in / axis.stride) + pick(random, {0, 1});
  }
  return shape;
}

void check_every_method(std::mt19937& random, const Convolution& shape) {
  Case layer(random, shape.batch, shape.groups * shape.in_channels, shape.in_places(),
             shape.groups * shape.out_channels, shape.out_places());
  RandomFloats weights(random, {shape.groups * shape.in_channels * shape.out_channels * shape.taps()});
  convolve(shape, Case::block(layer.sums), Case::block(Case::wide(layer.x)), Case::block(Case::wide(weights)), {});

  const Filters filters(shape, Bytes(Bytes(), reinterpret_cast<std::byte*>(weights.values.data())));
  layer.check(true, [&](const LayerData& data) { filters.convolve(shape, data, layer.epilogue); });
  if (!is_narrow(shape)) return;
  SpareMemory spare;
  const std::array layers = {NarrowLayer{shape, filters.weights(), &layer.epilogue}};
  layer.check(false, [&](const LayerData& data) { convolve_narrow(layers, data, spare); });
}

void check_random_shapes(int rounds, FunctionRef<Convolution(std::mt19937&)> draw) {
  on_every_target([&] {
    std::mt19937 random(1);
    for (int round = 0; round < rounds; ++round) {
      SCOPED_TRACE(round);
      check_every_method(random, draw(random));
    }
  });
}

TEST(Convolution, EveryMethodEqualsFloat64) {
  check_random_shapes(100, [](std::mt19937& random) { return random_shape(random, random() % 2 == 0); });
}

TEST(Convolution, LongLinesEqualFloat64) {
  check_random_shapes(40, [](std::mt19937& random) {
    Convolution shape = random_shape(random, false);
    shape.in_channels = std::min<int64_t>(shape.in_channels, 3);
    shape.axes[0] = {};
    ConvolutionAxis& width = shape.axes[2];
    width.in = pick(random, {36, 48, 61});
    width.out = shape.is_transposed ? width.in * width.stride : width.in / width.stride + 1;
    return shape;
  });
}

TEST(Convolution, DepthwiseEqualsFloat64) {
  check_random_shapes(60, [](std::mt19937& random) {
    Convolution shape = random_shape(random, false);
    shape = {shape.batch, pick(random, {2, 16, 35}), 1, 1, shape.axes};
    ConvolutionAxis& width = shape.axes[2];
    width = {pick(random, {1, 7, 16, 29}), 1, pick(random, {3, 5, 7}),
             pick(random, {1, 2}),         1, pick(random, {0, 1, 9})};
    width.out = width.in / width.stride + pick(random, {1, 12});
    return shape;
  });
}

TEST(Convolution, SignalsEqualFloat64) {
  check_random_shapes(14, [](std::mt19937& random) {
    Convolution shape{pick(random, {1, 2}), 1, pick(random, {32, 37}), pick(random, {32, 67})};
    const int64_t length = pick(random, {131, 150, 402});
    shape.axes[2] = {length, length + pick(random, {-3, 0, 2}), pick(random, {3, 4, 5, 6, 7, 9, 11}),
                     1,      pick(random, {1, 1, 3}),           pick(random, {0, 2, 10})};
    if (random() % 3 == 0) std::swap(shape.axes[1], shape.axes[2]);
    return shape;
  });
}

TEST(GroupNorm, BothLayoutsEqualFloat64) {
  on_every_target([] {
    std::mt19937 random(2);
    for (int round = 0; round < 20; ++round) {
      GroupNorm norm{2, 0, pick(random, {1, 7, 64, 2500}), pick(random, {1, 3}), 0.01};
      norm.channels = norm.groups * pick(random, {1, 2, 11});
      Case layer(random, norm.batch, norm.channels, norm.places, norm.channels, norm.places);
      group_norm(norm, Case::block(layer.sums), Case::block(Case::wide(layer.x)), {}, {});
      for (const bool channels_last : {false, true}) {
        norm.channels_last = channels_last;
        layer.check(channels_last, [&](const LayerData& data) { group_norm(norm, data, layer.epilogue); });
      }
    }
  });
}

}  // namespace
}  // namespace serrate::kernels
