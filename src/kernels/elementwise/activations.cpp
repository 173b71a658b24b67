#include "kernels/elementwise/activations.h"

#include <cmath>

#include "base/parallel.h"
#include "kernels/convert.h"
#include "kernels/loop.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/activations.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// Each choice is made so that NaN takes the side that keeps it.

HWY_INLINE Floats below_zero(Floats x, Floats replacement) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), replacement, x);
}
HWY_INLINE Floats at_most(Floats x, float limit) { return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x); }
HWY_INLINE Floats leaky(Floats x, Floats slope) { return below_zero(x, hn::Mul(x, slope)); }

HWY_INLINE Floats exp_minus_one(Floats x) {
  // Taylor's series of (e^x - 1) / x, where subtracting would cancel.
  const Floats near = hn::Mul(x, polynomial(x, 1.F / 5040, 1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F));
  return hn::IfThenElse(hn::Lt(hn::Abs(x), splat(0.35F)), near, hn::Sub(exp(x), splat(1)));
}

HWY_INLINE Floats ramp(Floats x, float alpha, float beta) {
  return at_most(relu(hn::MulAdd(x, splat(alpha), splat(beta))), 1);
}

/// tanh(log(1 + e)) is n / (n + 2), with n = e·(e + 2).
HWY_INLINE Floats mish(Floats x) {
  const Floats growth = exp(at_most(x, 20));
  const Floats n = hn::Mul(growth, hn::Add(growth, splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, splat(2))));
}

HWY_INLINE Floats shrink(Floats x, float edge, float shift) {
  const Floats above = hn::IfThenElseZero(hn::Gt(x, splat(edge)), hn::Sub(x, splat(shift)));
  return hn::IfThenElse(hn::Lt(x, splat(-edge)), hn::Add(x, splat(shift)), above);
}

}  // namespace

void activate_floats(const Activation& activation, float* out, const float* in, int64_t count) {
  using enum Activation::Kind;
  const auto a = static_cast<float>(activation.alpha);
  const auto b = static_cast<float>(activation.beta);
  const auto run = [&](const auto& function) HWY_ATTR { transform(out, count, function, in); };
  switch (activation.kind) {
    case leaky_relu: return run([a](Floats x) HWY_ATTR { return leaky(x, splat(a)); });
    case selu:
      return run([a, b](Floats x)
                     HWY_ATTR { return hn::Mul(splat(b), below_zero(x, hn::Mul(splat(a), exp_minus_one(x)))); });
    case celu:
      return run([a](Floats x)
                     HWY_ATTR { return below_zero(x, hn::Mul(splat(a), exp_minus_one(hn::Div(x, splat(a))))); });
    case hard_sigmoid: return run([a, b](Floats x) HWY_ATTR { return ramp(x, a, b); });
    case hard_swish: return run([a, b](Floats x) HWY_ATTR { return hn::Mul(x, ramp(x, a, b)); });
    case swish: return run([a](Floats x) HWY_ATTR { return hn::Mul(x, sigmoid(hn::Mul(x, splat(a)))); });
    case mish: return run([](Floats x) HWY_ATTR { return HWY_NAMESPACE::mish(x); });
    case softsign: return run([](Floats x) HWY_ATTR { return hn::Div(x, hn::Add(hn::Abs(x), splat(1))); });
    case thresholded_relu: return run([a](Floats x) HWY_ATTR { return hn::IfThenElseZero(hn::Gt(x, splat(a)), x); });
    case shrink: return run([a, b](Floats x) HWY_ATTR { return HWY_NAMESPACE::shrink(x, a, b); });
  }
}

void prelu_floats(float* out, const float* x, const float* slopes, int64_t count) {
  transform(
      out, count, [](Floats values, Floats slope) HWY_ATTR { return leaky(values, slope); }, x, slopes);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(activate_floats);
HWY_EXPORT(prelu_floats);

namespace {

/// Elements that are worth a thread.
constexpr int64_t grain = 1 << 14;

double activated(const Activation& activation, double x) {
  using enum Activation::Kind;
  const double a = activation.alpha;
  const double b = activation.beta;
  switch (activation.kind) {
    case leaky_relu: return x < 0 ? a * x : x;
    case selu: return b * (x < 0 ? a * std::expm1(x) : x);
    case celu: return x < 0 ? a * std::expm1(x / a) : x;
    case hard_sigmoid: return std::clamp(a * x + b, 0.0, 1.0);
    case hard_swish: return x * std::clamp(a * x + b, 0.0, 1.0);
    case swish: return x / (1 + std::exp(-a * x));
    case mish: return x * std::tanh(std::log1p(std::exp(x)));
    case softsign: return x / (1 + std::abs(x));
    case thresholded_relu: return x > a ? x : 0;
    case shrink: break;
  }
  return x < -a ? x + b : x > a ? x - b : 0;
}

void activate_halves(const Activation& activation, const Strided& out, const Strided& x, int64_t begin, int64_t end) {
  std::array<float, 256> buffer;
  auto* bytes = reinterpret_cast<std::byte*>(buffer.data());
  for (int64_t start = begin; start < end; start += std::ssize(buffer)) {
    const int64_t count = std::min(std::ssize(buffer), end - start);
    converter(DType::float32, x.dtype)(bytes, 1, x.data + start * itemsize(x.dtype), 1, count);
    activate(activation, buffer.data(), buffer.data(), count);
    converter(x.dtype, DType::float32)(out.data + start * itemsize(x.dtype), 1, bytes, 1, count);
  }
}

template <class T>
void prelu_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<T*>(data[0]);
  const auto* x = reinterpret_cast<const T*>(data[1]);
  const auto* slopes = reinterpret_cast<const T*>(data[2]);
  if constexpr (std::is_same_v<T, float>) {
    if (steps[0] == 1 && steps[1] == 1) {
      if (steps[2] == 1) return HWY_DYNAMIC_DISPATCH(prelu_floats)(out, x, slopes, count);
      const Activation leaky{Activation::Kind::leaky_relu, *slopes};
      if (steps[2] == 0) return HWY_DYNAMIC_DISPATCH(activate_floats)(leaky, out, x, count);
    }
  }
  for (int64_t k = 0; k < count; ++k) {
    const T value = x[k * steps[1]];
    out[k * steps[0]] = value < 0 ? value * slopes[k * steps[2]] : value;
  }
}

}  // namespace

void activate(const Activation& activation, float* out, const float* x, int64_t count) {
  HWY_DYNAMIC_DISPATCH(activate_floats)(activation, out, x, count);
}

void activate(const Activation& activation, const Strided& out, const Strided& x) {
  parallel_for(element_count(x.shape), grain, [&](int64_t begin, int64_t end) {
    if (x.dtype == DType::float32) {
      activate(activation, out.as<float>() + begin, x.as<float>() + begin, end - begin);
    } else if (x.dtype == DType::float64) {
      for (int64_t k = begin; k < end; ++k) out.as<double>()[k] = activated(activation, x.as<double>()[k]);
    } else {
      activate_halves(activation, out, x, begin, end);
    }
  });
}

void prelu(const Strided& out, const Strided& x, const Strided& slopes) {
  const auto run = x.dtype == DType::float32 ? prelu_run<float> : prelu_run<double>;
  for_each_run(std::array{&out, &x, &slopes},
               [run](std::byte* const* data, const int64_t* steps, int64_t count) { run(data, steps, count); });
}

}  // namespace serrate::kernels
#endif
