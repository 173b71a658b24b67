#include "operands.h"

#include "base/fail.h"
#include "base/types.h"
#include "tensor/elements.h"

namespace serrate::python {
namespace {

/// Types convert to those of their own kind and of later ones.
int kind_of(DType dtype) { return is_float(dtype) ? 3 : is_signed_integer(dtype) ? 2 : is_integer(dtype) ? 1 : 0; }

Operand whole_number(nb::handle object) {
  int overflow = 0;
  const int64_t number = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow == 0) return number;
  const uint64_t large = PyLong_AsUnsignedLongLong(object.ptr());
  if (PyErr_Occurred() == nullptr) return large;
  // Beyond 64 bits it can only be meant for floats.
  PyErr_Clear();
  return static_cast<double>(nb::float_(object));
}

}  // namespace

const Tensor* as_own_tensor(nb::handle object) {
  static const nb::handle type = nb::type<Tensor>();
  if (!object.type().is(type) || !nb::inst_ready(object)) return nullptr;
  auto* x = nb::inst_ptr<Tensor>(object);
  tensor::Access::settle(x->meta());
  return x;
}

Operand to_operand(nb::handle object) {
  if (const Tensor* x = as_own_tensor(object)) return *x;
  if (PyFloat_CheckExact(object.ptr())) return PyFloat_AS_DOUBLE(object.ptr());
  if (PyBool_Check(object.ptr())) return object.ptr() == Py_True;
  if (PyLong_Check(object.ptr())) return whole_number(object);
  return to_tensor(object);
}

bool is_small(const Tensor& x) {
  constexpr double small_count = 16384;
  double count = 1;
  for (const tensor::Axis& axis : tensor::layout_of(x).structure) {
    if (axis.is_ragged()) return false;
    count *= static_cast<double>(axis.length.constant());
  }
  return count <= small_count;
}

void write_result(Tensor& target, const Tensor& result, const Tensor* origin) {
  if (kind_of(result.dtype()) > kind_of(target.dtype())) {
    fail(ErrorKind::type, "cannot write a result of type {} in place to a tensor of {}", name(result.dtype()),
         name(target.dtype()));
  }
  if (result.ndim() > target.ndim()) {
    fail(ErrorKind::value, "cannot write a result of {} axes in place to a tensor of {}", result.ndim(), target.ndim());
  }
  const bool is_shared = tensor::is_shared(target);
  const tensor::Layout from = origin != nullptr ? tensor::layout_of(*origin) : tensor::Layout();
  Tensor written = target;
  without_gil([&] { tensor::overwrite(written, result, from, is_shared); });
  target = std::move(written);
}

}  // namespace serrate::python
