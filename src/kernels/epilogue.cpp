#include "kernels/epilogue.h"

#include <array>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

void leak_and_clamp_row(const Epilogue& epilogue, int64_t first_channel, float* row, int64_t count) {
  const auto leak = [](Floats x, Floats slope)
                        HWY_ATTR { return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slope), x); };
  const auto clamp = [low = epilogue.low, high = epilogue.high](Floats x) HWY_ATTR {
    x = hn::IfThenElse(hn::Lt(x, splat(low)), splat(low), x);
    return hn::IfThenElse(hn::Gt(x, splat(high)), splat(high), x);
  };
  if (!epilogue.slopes.empty()) transform(row, count, leak, row, &epilogue.slopes[first_channel]);
  if (epilogue.clamps()) transform(row, count, clamp, row);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {
namespace {

Unary function_of(Epilogue::Curve curve) {
  static constexpr std::array functions = {Unary::gelu, Unary::gelu_tanh, Unary::tanh, Unary::sigmoid};
  return functions.at(static_cast<size_t>(curve) - 1);
}

}  // namespace

HWY_EXPORT(leak_and_clamp_row);

RowActivation::RowActivation(const Epilogue& epilogue, int64_t first_channel) : first_channel_(first_channel) {
  if (epilogue.curve != Epilogue::Curve::none) run_ = float_run(function_of(epilogue.curve));
  if (run_ == nullptr && epilogue.is_relu() && epilogue.slopes.empty()) {
    run_ = float_run(Unary::relu);
  } else if (epilogue.clamps() || !epilogue.slopes.empty()) {
    piecewise_ = &epilogue;
  }
}

void RowActivation::leak_and_clamp(float* row, int64_t count) const {
  HWY_DYNAMIC_DISPATCH(leak_and_clamp_row)(*piecewise_, first_channel_, row, count);
}

void apply_curve(const Epilogue& epilogue, float* out, int64_t count) {
  if (epilogue.curve == Epilogue::Curve::none) return;
  const Strided results = contiguous(out, DType::float32, Dims{count});
  unary(function_of(epilogue.curve), results, results);
}

}  // namespace serrate::kernels
#endif
