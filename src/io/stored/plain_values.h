#pragma once

// Any metadata value, and any layout, as plain values that JSON can hold. docs/files.md is the specification.

#include <map>
#include <string>
#include <string_view>

#include "io/files.h"
#include "tensor/layout/layout.h"

namespace serrate::io {

/// Of all that Serrate describes in a file or a table.
inline constexpr int64_t format_version = 1;
/// Throws an `ErrorKind::value` for any other.
void check_format_version(const MetaValue& version);

/// Names that start so are Serrate's own.
inline constexpr std::string_view reserved_name = "__serrate__";

using ArraysByName = std::map<std::string, Tensor, std::less<>>;
/// Removes the array, since a small file that named one many times could fill any memory with its copies.
Tensor take_array(ArraysByName& arrays, const std::string& name);

/// What JSON lacks becomes an object whose first key starts with "$". Given `arrays`, tables and large arrays are
/// added to it under reserved names, and else they are spelt out.
MetaValue to_plain(const MetaValue& value);
MetaValue::Dict to_plain(const tensor::Layout& layout, Dictionary* arrays = nullptr);

MetaValue from_plain(const MetaValue& plain);
/// What `tensor::restore` takes, and checks.
MetaValue description_from_plain(const MetaValue& plain, ArraysByName& arrays);

/// The integers of a list, none of them negative.
std::vector<int64_t> natural_numbers(const MetaValue& list);

}  // namespace serrate::io
