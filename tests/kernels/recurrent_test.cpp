#include "kernels/sequences/recurrent.h"

#include "every_target.h"
#include "kernels/sequences/rotary.h"

namespace serrate::kernels {
namespace {

TEST(Recur, ASequenceEndsInTheSameStateInAnyCompany) {
  std::mt19937 random(0);
  constexpr int64_t steps = 4;
  constexpr int64_t width = 5;
  for (const Cell cell : {Cell::plain, Cell::gru, Cell::lstm}) {
    const int64_t sums = gate_count(cell) * width;
    const StateWeights weights(cell, RandomFloats(random, {sums, width}).block());
    const RandomFloats extra(random, {3 * width});
    const auto last_states = [&](const RandomFloats& gates, const Dims& lengths) {
      const int64_t batch = gates.shape[1];
      const RandomFloats states(random, {steps, batch, width});
      const RandomFloats last(random, {batch, width});
      const RecurrentInputs inputs{.gates = gates.block(),
                                   .lengths = contiguous(lengths.data(), DType::int64, Dims{batch}),
                                   .extra = extra.block()};
      const RandomFloats memory(random, last.shape);
      recur(std::array{RecurrentBatch{states.block(), last.block(), memory.block(), inputs}}, weights,
            {.cell = cell, .functions = {{}, {}, {}}, .reverse = true});
      return last.values;
    };
    const RandomFloats three(random, {steps, 3, sums});
    RandomFloats first(random, {steps, 1, sums});
    for (int64_t k = 0; k < steps * sums; ++k) first.values[k] = three.values[k / sums * 3 * sums + k % sums];
    std::vector<float> together = last_states(three, {3, 0, 4});
    together.resize(width);
    EXPECT_EQ(together, last_states(first, {3}));
  }
}

TEST(Recur, TheUsualCellsAgreeWithTheGeneralOnes) {
  std::mt19937 random(0);
  constexpr int64_t width = 21;
  const GateFunction sigmoid{GateFunction::Kind::sigmoid};
  on_every_target([&] {
    for (const Cell cell : {Cell::gru, Cell::lstm}) {
      const StateWeights weights(cell, RandomFloats(random, {gate_count(cell) * width, width}).block());
      const RandomFloats gates(random, {3, 2, gate_count(cell) * width});
      const RandomFloats bias(random, {width});
      // A clip that bounds nothing still asks for the general way.
      const auto states_with = [&](std::optional<double> clip) {
        const RandomFloats states(random, {3, 2, width});
        const RandomFloats last(random, {2, width});
        const RandomFloats memory(random, last.shape);
        const RecurrentInputs inputs{.gates = gates.block(), .extra = cell == Cell::gru ? bias.block() : Strided()};
        recur(std::array{RecurrentBatch{states.block(), last.block(), memory.block(), inputs}}, weights,
              {.cell = cell, .functions = {sigmoid, {}, {}}, .clip = clip, .resets_last = true});
        return states.values;
      };
      const std::vector<float> usual = states_with(std::nullopt);
      const std::vector<float> general = states_with(1e9);
      for (size_t k = 0; k < usual.size(); ++k) EXPECT_NEAR(usual[k], general[k], 1e-5);
    }
  });
}

TEST(RotatePairs, AQuarterTurnSwapsEachPairAndLeavesTheRest) {
  const std::vector<float> x = {1, 2, 3, 4, 5};
  const std::vector<float> cosines = {0, 0};
  const std::vector<float> sines = {1, 1};
  const auto rotated = [&](Pairing pairing) {
    std::vector<float> out(x.size());
    const auto block = [](const std::vector<float>& values, const Dims& shape) {
      return contiguous(values.data(), DType::float32, shape);
    };
    rotate_pairs(block(out, {1, 1, 1, 5}), block(x, {1, 1, 1, 5}), block(cosines, {1, 1, 2}), block(sines, {1, 1, 2}),
                 pairing);
    return out;
  };
  EXPECT_EQ(rotated(Pairing::neighbours), (std::vector<float>{-2, 1, -4, 3, 5}));
  EXPECT_EQ(rotated(Pairing::halves), (std::vector<float>{-3, -4, 1, 2, 5}));
}

}  // namespace
}  // namespace serrate::kernels
