#include "kernels/sequences/cell_steps.h"

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sequences/cell_steps.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// One vector of each of a cell's rows. Only the last is not whole.
struct CellLanes {
  const CellStep& step;
  int64_t first;
  int64_t count;

  HWY_INLINE Floats read(const float* row) const {
    return count == lanes ? load(row + first) : load_first(row + first, count);
  }
  HWY_INLINE void write(Floats values, float* row) const {
    count == lanes ? store(values, row + first) : store_first(values, row + first, count);
  }
  HWY_INLINE Floats gate(int64_t index) const {
    return hn::Add(read(step.sums + index * step.width), read(step.given + index * step.width));
  }
};

}  // namespace

void usual_lstm(const CellStep& step, float* memory) {
  // Two passes have shorter chains of dependent instructions than one, so more of them overlap.
  for (int64_t first = 0; first < step.width; first += lanes) {
    const CellLanes at{step, first, std::min(lanes, step.width - first)};
    const Floats taken = hn::Mul(sigmoid(at.gate(0)), tanh(at.gate(3)));
    at.write(hn::MulAdd(sigmoid(at.gate(2)), at.read(memory), taken), memory);
  }
  for (int64_t first = 0; first < step.width; first += lanes) {
    const CellLanes at{step, first, std::min(lanes, step.width - first)};
    const Floats state = hn::Mul(sigmoid(at.gate(1)), tanh(at.read(memory)));
    at.write(state, step.state);
    at.write(state, step.out);
  }
}

void usual_gru(const CellStep& step, const float* fresh, const float* bias) {
  for (int64_t first = 0; first < step.width; first += lanes) {
    const CellLanes at{step, first, std::min(lanes, step.width - first)};
    const Floats product = bias != nullptr ? hn::Add(at.read(fresh), at.read(bias)) : at.read(fresh);
    at.write(hn::MulAdd(sigmoid(at.gate(1)), product, at.read(step.given + 2 * step.width)), step.out);
  }
  for (int64_t first = 0; first < step.width; first += lanes) {
    const CellLanes at{step, first, std::min(lanes, step.width - first)};
    const Floats update = sigmoid(at.gate(0));
    const Floats kept = hn::Mul(update, at.read(step.state));
    const Floats state = hn::MulAdd(hn::Sub(splat(1), update), tanh(at.read(step.out)), kept);
    at.write(state, step.state);
    at.write(state, step.out);
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(usual_lstm);
HWY_EXPORT(usual_gru);

void step_usual_lstm(const CellStep& step, float* memory) { HWY_DYNAMIC_DISPATCH(usual_lstm)(step, memory); }

void step_usual_gru(const CellStep& step, const float* fresh, const float* bias) {
  HWY_DYNAMIC_DISPATCH(usual_gru)(step, fresh, bias);
}

}  // namespace serrate::kernels
#endif
