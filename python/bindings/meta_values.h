#pragma once

// Metadata values from and to Python objects.

#include <string>
#include <string_view>

#include "bindings.h"
#include "tensor/metadata/metadata.h"

namespace serrate::python {

/// Bytes that are not UTF-8 survive both ways, as they do in paths.
std::string from_text(nb::handle text);
nb::str to_text(std::string_view text);

/// Throws an `ErrorKind::type` that names the key for a type that metadata cannot hold. The `wrapping` levels of lists
/// around a value do not count towards its depth.
MetaValue to_meta_value(nb::handle object, std::string_view key, int wrapping = 0);
nb::object from_meta_value(const MetaValue& value);

/// The entry's value, or for a column a read-only array.
nb::object from_entry(const tensor::Structure& structure, const tensor::Entry& entry);

/// Adds the entries of a `Meta`, or a mapping's items as entries of the whole tensor. A failure changes nothing.
void update_meta(Meta& meta, nb::handle source);

}  // namespace serrate::python
