#pragma once

// Tensors and plain numbers on their way into an elementwise kernel.

#include <span>

#include "kernels/elementwise/elementwise.h"
#include "serrate/math.h"

namespace serrate::maths {

/// An `ErrorKind::value` for a whole number that a type cannot hold. NumPy raises OverflowError for it.
struct NumberOutOfRange : Error {
  using Error::Error;
};

/// A tensor's type, or the widest of a number's kind.
DType own_type(const Operand& x);
/// NumPy 2's promotion, in which a plain number counts only by its kind.
DType common_type(const Operand& a, const Operand& b);
/// False only for a whole number outside an integer type's range.
bool holds(DType dtype, const Operand& x);
/// A tensor as it is, or a number as a tensor of that type, which must hold it.
Tensor as_tensor(const Operand& x, DType number_type);

/// Broadcasts the operands, and gives a new tensor of type `result` with their metadata. Numbers become `number_type`.
Tensor apply(const kernels::Elementwise& function, DType result, std::span<const Operand* const> operands,
             DType number_type);

/// Python's `+=`, `-=`, `*=` and `/=` without a temporary. Unless both are contiguous, apart and without metadata, and
/// the result has the target's shape and type, it changes nothing and says no.
bool apply_in_place(kernels::Binary function, const Tensor& target, const Operand& other);

}  // namespace serrate::maths
