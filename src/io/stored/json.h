#pragma once

// JSON as metadata values. A *plain* value is one that JSON has: None, a bool, an integer, a finite real, UTF-8 text,
// and lists of those and dicts of them by text.

#include <string>
#include <string_view>

#include "serrate/meta.h"

namespace serrate::io {

bool is_utf8(std::string_view text);

/// Keeps the order of keys, and those that come twice. Throws an `ErrorKind::value` for bad or very deep JSON.
MetaValue parse_json(std::string_view text);
std::string print_json(const MetaValue& plain);

/// A dict's value for a key. Without the key, the first gives null and the second throws an `ErrorKind::value`.
const MetaValue* find_field(const MetaValue& dict, std::string_view key);
const MetaValue& field(const MetaValue& dict, std::string_view key);

}  // namespace serrate::io
