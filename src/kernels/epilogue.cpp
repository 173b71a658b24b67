#include "kernels/epilogue.h"

#include "base/parallel.h"
#include "kernels/elementwise/activations.h"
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

UnaryRun curve_run(Epilogue::Curve curve) {
  switch (curve) {
    case Epilogue::Curve::none: return nullptr;
    case Epilogue::Curve::gelu: return float_run(Unary::gelu);
    case Epilogue::Curve::gelu_tanh: return float_run(Unary::gelu_tanh);
    case Epilogue::Curve::tanh: return float_run(Unary::tanh);
    case Epilogue::Curve::sigmoid: return float_run(Unary::sigmoid);
    case Epilogue::Curve::swish:
      return [](float* out, const float* x, int64_t count) { activate({Activation::Kind::swish, 1}, out, x, count); };
    case Epilogue::Curve::hard_swish: break;
  }
  return [](float* out, const float* x, int64_t count) {
    activate({Activation::Kind::hard_swish, 1.0 / 6, 0.5}, out, x, count);
  };
}

HWY_EXPORT(leak_and_clamp_row);

RowActivation::RowActivation(const Epilogue& epilogue, int64_t first_channel)
    : first_channel_(first_channel), run_(curve_run(epilogue.curve)) {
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
  constexpr int64_t grain = 1 << 14;
  const UnaryRun run = curve_run(epilogue.curve);
  if (run == nullptr) return;
  parallel_for(count, grain, [&](int64_t begin, int64_t end) { run(out + begin, out + begin, end - begin); });
}

}  // namespace serrate::kernels
#endif
