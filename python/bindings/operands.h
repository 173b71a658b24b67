#pragma once

// Python's values as the operands of maths.

#include <optional>

#include "bindings.h"
#include "serrate/math.h"

namespace serrate::python {

/// Null for anything but an instance of `Tensor` itself. It is quicker than a cast, which looks the class up.
const Tensor* as_own_tensor(nb::handle object);

/// Python's own numbers stay plain numbers. Anything else that `sr.asarray` takes becomes a tensor.
Operand to_operand(nb::handle object);

/// Whether a call on this is over so soon that letting go of the GIL would be a large part of it.
bool is_small(const Tensor& x);
inline bool is_small(const Operand& x) { return x.get<Tensor>() == nullptr || is_small(*x.get<Tensor>()); }

template <class Compute>
auto compute(bool small, const Compute& body) {
  return small ? body() : without_gil(body);
}

/// Writes a result over `target`, which takes its metadata, as `+=` and `out=` do. The type may narrow within its kind.
/// `origin` is the operand that is new to the target's elements, or null if that is only a number.
void write_result(Tensor& target, const Tensor& result, const Tensor* origin);

}  // namespace serrate::python
