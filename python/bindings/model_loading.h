#pragma once

#include "bindings.h"
#include "serrate/model.h"

namespace serrate::python {

/// The constructor, pickling and copying.
void bind_model_loading(nb::class_<Model>& type);

}  // namespace serrate::python
