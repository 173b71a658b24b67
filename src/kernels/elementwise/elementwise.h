#pragma once

#include <array>
#include <span>

#include "base/strided.h"
#include "kernels/blocks.h"
#include "kernels/loop.h"

namespace serrate::kernels {

struct LibraryRun;

enum class Unary {
  // For integers and bools.
  invert,
  // For any number.
  negate,
  abs,
  sign,
  relu,
  square,
  reciprocal,
  // For floats.
  floor,
  ceil,
  trunc,
  round,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  log2,
  log10,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  softplus,
  gelu,
  gelu_tanh,
  // These take floats, and give bool.
  is_nan,
  is_infinite,
  is_finite,
  sign_bit,
};

enum class Binary {
  add,
  subtract,
  multiply,
  /// Integers truncate, and throw where the divisor is 0.
  divide,
  /// These two are Python's. An integer divisor of 0 gives 0.
  floor_divide,
  modulo,
  /// With the sign of the dividend, as in C.
  remainder,
  power,
  /// These two propagate NaN, and also take bools.
  min,
  max,
  // For integers, and the first three for bools.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
  // For floats.
  atan2,
  hypot,
  copy_sign,
  log_add_exp,
  next_after,
  // These give bool.
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
};

constexpr bool gives_bool(Unary function) { return function >= Unary::is_nan; }
constexpr bool gives_bool(Binary function) { return function >= Binary::equal; }
constexpr bool needs_floats(Unary function) { return function >= Unary::floor; }

/// A function on elements of one type, to which other operands are converted on the way. Half floats compute in
/// float32, and integers wrap. Throws an `ErrorKind::type` if the function does not take that type.
class Elementwise {
 public:
  Elementwise(Unary function, DType dtype);
  Elementwise(Binary function, DType dtype);
  /// Takes a condition, and the values for where it holds and where it does not.
  static Elementwise where(DType dtype);

  /// The first operand is the result. The others broadcast to its shape.
  void operator()(std::span<const Strided* const> operands) const;
  /// The same for blocks of equal lengths.
  void operator()(std::span<const Blocks* const> operands) const;

 private:
  Elementwise() = default;
  template <class Operand>
  void apply(std::span<const Operand* const> operands) const;
  void run(std::byte* const* data, const int64_t* steps, int64_t count) const;

  /// Of the result, and then of each input.
  std::array<DType, most_operands> types_{};
  void (*plain_)(std::byte* const* data, const int64_t* steps, int64_t count) = nullptr;
  // Quicker forms for runs without gaps, where there are any.
  void (*unary_)(float* out, const float* x, int64_t count) = nullptr;
  void (*binary_)(void* out, const float* a, int64_t a_step, const float* b, int64_t b_step, int64_t count) = nullptr;
  const LibraryRun* library_ = nullptr;
};

// The same for inputs of one type.
void unary(Unary function, const Strided& out, const Strided& x);
void binary(Binary function, const Strided& out, const Strided& a, const Strided& b);
void where(const Strided& out, const Strided& condition, const Strided& a, const Strided& b);

}  // namespace serrate::kernels
