#pragma once

#include "base/warnings.h"
#include "bindings.h"

namespace serrate::python {

/// Issues each as a `UserWarning`, and throws if a filter makes that an error.
inline void pass_on(const Warnings& warnings) {
  for (const std::string& message : warnings.messages()) {
    // The format replaces what is not UTF-8 in a path.
    if (PyErr_WarnFormat(PyExc_UserWarning, 1, "%s", message.c_str()) != 0) throw nb::python_error();
  }
}

}  // namespace serrate::python
