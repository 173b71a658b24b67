#include "kernels/elementwise/vector_runs.h"

#include <cmath>
#include <functional>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise/vector_runs.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// The plain runs are built for the baseline already.
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

void square_root_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<double*>(data[0]);
  const auto* x = reinterpret_cast<const double*>(data[1]);
  const int64_t out_step = steps[0];
  const int64_t x_step = steps[1];
  const hwy::HWY_NAMESPACE::ScalableTag<double> tag;
  const auto lanes = static_cast<int64_t>(Lanes(tag));
  int64_t done = 0;
  for (; out_step == 1 && x_step == 1 && done + lanes <= count; done += lanes)
    StoreU(Sqrt(LoadU(tag, x + done)), tag, out + done);
  for (; done < count; ++done) out[done * out_step] = std::sqrt(x[done * x_step]);
}

struct Smaller {
  template <class T>
  T operator()(T a, T b) const {
    return b < a || std::not_equal_to<T>()(b, b) ? b : a;
  }
};

struct Larger {
  template <class T>
  T operator()(T a, T b) const {
    return b > a || std::not_equal_to<T>()(b, b) ? b : a;
  }
};

template <class Result, class T, class Function>
void pair_run(std::byte* const* data, const int64_t* steps, int64_t count) {
  auto* out = reinterpret_cast<Result*>(data[0]);
  const auto* a = reinterpret_cast<const T*>(data[1]);
  const auto* b = reinterpret_cast<const T*>(data[2]);
  const auto [out_step, a_step, b_step] = std::array{steps[0], steps[1], steps[2]};
  if (out_step == 1 && a_step == 1 && b_step == 1) {
    _Pragma("GCC ivdep") for (int64_t k = 0; k < count; ++k) out[k] = static_cast<Result>(Function()(a[k], b[k]));
  } else if (out_step == 1 && a_step == 1 && b_step == 0 && count > 0) {
    const T number = *b;
    _Pragma("GCC ivdep") for (int64_t k = 0; k < count; ++k) out[k] = static_cast<Result>(Function()(a[k], number));
  } else {
    for (; count > 0; --count, out += out_step, a += a_step, b += b_step)
      *out = static_cast<Result>(Function()(*a, *b));
  }
}

template <class T>
Run run_for(Binary function) {
  switch (function) {
    case Binary::add: return pair_run<Wrapping<T>, Wrapping<T>, std::plus<>>;
    case Binary::subtract: return pair_run<Wrapping<T>, Wrapping<T>, std::minus<>>;
    case Binary::multiply: return pair_run<Wrapping<T>, Wrapping<T>, std::multiplies<>>;
    case Binary::min: return pair_run<T, T, Smaller>;
    case Binary::max: return pair_run<T, T, Larger>;
    case Binary::equal: return pair_run<bool, T, std::equal_to<>>;
    case Binary::not_equal: return pair_run<bool, T, std::not_equal_to<>>;
    case Binary::less: return pair_run<bool, T, std::less<>>;
    case Binary::less_equal: return pair_run<bool, T, std::less_equal<>>;
    case Binary::greater: return pair_run<bool, T, std::greater<>>;
    case Binary::greater_equal: return pair_run<bool, T, std::greater_equal<>>;
    default: return nullptr;
  }
}

}  // namespace

Run find_unary_run(Unary function, DType dtype) {
  return function == Unary::sqrt && dtype == DType::float64 ? square_root_run : nullptr;
}

Run find_binary_run(Binary function, DType dtype) {
  switch (dtype) {
    case DType::int32: return run_for<int32_t>(function);
    case DType::int64: return run_for<int64_t>(function);
    case DType::float64:
      return function == Binary::divide ? pair_run<double, double, std::divides<>> : run_for<double>(function);
    default: return nullptr;
  }
}

#else

}  // namespace

Run find_unary_run(Unary /*function*/, DType /*dtype*/) { return nullptr; }
Run find_binary_run(Binary /*function*/, DType /*dtype*/) { return nullptr; }

#endif

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_unary_run);
HWY_EXPORT(find_binary_run);

Run vector_run(Unary function, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_unary_run)(function, dtype); }
Run vector_run(Binary function, DType dtype) { return HWY_DYNAMIC_DISPATCH(find_binary_run)(function, dtype); }

}  // namespace serrate::kernels
#endif
