#pragma once

// A model's inputs and results, from and to Python.

#include <optional>
#include <string>
#include <vector>

#include "bindings.h"
#include "serrate/model.h"

namespace serrate::python {

std::string to_name(nb::handle name);
/// `argument` names the mapping in errors.
NamedTensors to_named_tensors(nb::handle mapping, std::string_view argument);
/// From None, one name or several.
std::optional<std::vector<std::string>> to_names(nb::handle names);
/// In the order that was asked for, or else the model's.
nb::dict to_results(const Model& model, const NamedTensors& results,
                    const std::optional<std::vector<std::string>>& asked);

/// What `Model.submit` in serrate/_futures.py stands on.
void bind_requests(nb::module_& module);
/// What serrate/onnxruntime stands on.
void bind_session(nb::module_& module);

}  // namespace serrate::python
