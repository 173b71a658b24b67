#include "kernels/elementwise/float_runs.h"

#include <functional>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/float_runs.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

Floats square_root(Floats x) { return hn::Sqrt(x); }
Floats negative(Floats x) { return hn::Neg(x); }
Floats magnitude(Floats x) { return hn::Abs(x); }
Floats rounded_down(Floats x) { return hn::Floor(x); }
Floats rounded_up(Floats x) { return hn::Ceil(x); }
Floats rounded(Floats x) { return hn::Round(x); }
Floats smaller(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a); }
Floats larger(Floats a, Floats b) { return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a); }
Floats add(Floats a, Floats b) { return hn::Add(a, b); }
Floats subtract(Floats a, Floats b) { return hn::Sub(a, b); }
Floats multiply(Floats a, Floats b) { return hn::Mul(a, b); }
Floats divide(Floats a, Floats b) { return hn::Div(a, b); }

template <Floats (*Function)(Floats)>
void unary_run(float* out, const float* x, int64_t count) {
  transform(
      out, count, [](Floats values) HWY_ATTR { return Function(values); }, x);
}

template <Floats (*Function)(Floats, Floats)>
void binary_run(void* results, const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t count) {
  auto* out = static_cast<float*>(results);
  const float first_a = *a;
  const float first_b = *b;
  const auto both = [](Floats x, Floats y) HWY_ATTR { return Function(x, y); };
  const auto with_first_a = [first_a](Floats y) HWY_ATTR { return Function(splat(first_a), y); };
  const auto with_first_b = [first_b](Floats x) HWY_ATTR { return Function(x, splat(first_b)); };
  if (a_step == 0) return transform(out, count, with_first_a, b);
  if (b_step == 0) return transform(out, count, with_first_b, a);
  transform(out, count, both, a, b);
}

template <class Compare>
void comparison_run(void* out, const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t count) {
  auto* __restrict flags = reinterpret_cast<bool*>(out);
  if (a_step == 1 && b_step == 1) {
    for (int64_t k = 0; k < count; ++k) flags[k] = Compare()(a[k], b[k]);
  } else if (a_step == 1) {
    for (int64_t k = 0; k < count; ++k) flags[k] = Compare()(a[k], *b);
  } else {
    for (int64_t k = 0; k < count; ++k) flags[k] = Compare()(*a, b[k]);
  }
}

}  // namespace

UnaryRun find_unary(Unary function) {
  switch (function) {
    case Unary::negate: return unary_run<negative>;
    case Unary::abs: return unary_run<magnitude>;
    // Without an instruction for it, the plain loop does as well.
    case Unary::floor: return HWY_ARCH_X86 && lanes >= 8 ? unary_run<rounded_down> : nullptr;
    case Unary::ceil: return HWY_ARCH_X86 && lanes >= 8 ? unary_run<rounded_up> : nullptr;
    case Unary::round: return HWY_ARCH_X86 && lanes >= 8 ? unary_run<rounded> : nullptr;
    case Unary::relu: return unary_run<relu>;
    case Unary::sqrt: return unary_run<square_root>;
    case Unary::exp: return unary_run<exp>;
    case Unary::tanh: return unary_run<tanh>;
    case Unary::erf: return unary_run<erf>;
    case Unary::sigmoid: return unary_run<sigmoid>;
    case Unary::gelu: return unary_run<gelu>;
    case Unary::gelu_tanh: return unary_run<gelu_tanh>;
    default: return nullptr;
  }
}

BinaryRun find_binary(Binary function) {
  switch (function) {
    case Binary::equal: return comparison_run<std::equal_to<>>;
    case Binary::not_equal: return comparison_run<std::not_equal_to<>>;
    case Binary::less: return comparison_run<std::less<>>;
    case Binary::less_equal: return comparison_run<std::less_equal<>>;
    case Binary::greater: return comparison_run<std::greater<>>;
    case Binary::greater_equal: return comparison_run<std::greater_equal<>>;
    case Binary::min: return binary_run<smaller>;
    case Binary::max: return binary_run<larger>;
    case Binary::add: return binary_run<add>;
    case Binary::subtract: return binary_run<subtract>;
    case Binary::multiply: return binary_run<multiply>;
    case Binary::divide: return binary_run<divide>;
    default: return nullptr;
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_unary);
HWY_EXPORT(find_binary);

UnaryRun float_run(Unary function) { return HWY_DYNAMIC_DISPATCH(find_unary)(function); }
BinaryRun float_run(Binary function) { return HWY_DYNAMIC_DISPATCH(find_binary)(function); }

}  // namespace serrate::kernels
#endif
