#include <cstring>

#include "bindings.h"
#include "maths/operands.h"

namespace serrate::python {
namespace {

PyObject* exception_type(ErrorKind kind, PyObject* model_error) {
  switch (kind) {
    case ErrorKind::index: return PyExc_IndexError;
    case ErrorKind::key: return PyExc_KeyError;
    case ErrorKind::type: return PyExc_TypeError;
    case ErrorKind::os: return PyExc_OSError;
    case ErrorKind::model: return model_error;
    case ErrorKind::stopped: return PyExc_KeyboardInterrupt;
    case ErrorKind::value: break;
  }
  return PyExc_ValueError;
}

void translate(const std::exception_ptr& thrown, void* model_error) {
  try {
    std::rethrow_exception(thrown);
  } catch (const maths::NumberOutOfRange& error) {
    PyErr_SetString(PyExc_OverflowError, error.what());
  } catch (const Error& error) {
    // Messages quote names from files, which need not be UTF-8.
    const auto length = static_cast<Py_ssize_t>(std::strlen(error.what()));
    const nb::object message = nb::steal(PyUnicode_DecodeUTF8(error.what(), length, "backslashreplace"));
    const nb::handle type = exception_type(error.kind(), static_cast<PyObject*>(model_error));
    // Given an errno, OSError picks its subclass, such as FileNotFoundError.
    const nb::object exception = error.os_code() != 0 ? type(error.os_code(), message) : type(message);
    if (error.sample()) exception.attr("sample") = *error.sample();
    PyErr_SetObject(exception.type().ptr(), exception.ptr());
  }
}

}  // namespace

void bind_errors(nb::module_& module) {
  PyObject* model_error =
      PyErr_NewExceptionWithDoc("serrate.ModelError",
                                "Something is wrong in loading or running a model, its weights and inputs included.\n\n"
                                "`sample` is the index in its batch of the sample that is at fault, or None.",
                                PyExc_ValueError, nullptr);
  nb::handle(model_error).attr("sample") = nb::none();
  module.attr("ModelError") = nb::handle(model_error);
  nb::register_exception_translator(translate, model_error);
}

}  // namespace serrate::python
