#pragma once

#include <gtest/gtest.h>

#include <random>
#include <vector>

#include "base/strided.h"
#include "kernels/targets.h"
// clang-format off
#include <hwy/targets.h>
// clang-format on

namespace serrate::kernels {

/// Runs a test once on each instruction set that is built and that this processor has.
template <class Body>
void on_every_target(const Body& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// Normally distributed floats with a shape.
struct RandomFloats {
  RandomFloats(std::mt19937& random, const Dims& lengths) : shape(lengths), values(element_count(lengths)) {
    std::normal_distribution<float> normal;
    for (float& value : values) value = normal(random);
  }
  Strided block() const { return contiguous(values.data(), DType::float32, shape); }

  Dims shape;
  std::vector<float> values;
};

}  // namespace serrate::kernels
