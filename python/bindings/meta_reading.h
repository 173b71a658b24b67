#pragma once

// `x.meta[key]` and `x.affine`. Building either takes time in proportion to the samples, so a `Meta` that is read again
// and again keeps what was built. That makes `x.meta["id"][i]` in a loop linear.

#include <optional>
#include <string>

#include "bindings.h"

namespace serrate::python {

/// The entry's value, or for a column a read-only array.
std::optional<nb::object> read_key(const Meta& meta, const std::string& key);

/// None, or a copy that the caller may edit: an array, or a tensor if it is ragged.
nb::object read_affine(const Meta& meta);

}  // namespace serrate::python
