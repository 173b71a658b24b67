#pragma once

// The names that the export and the import share.

#include <map>
#include <string>
#include <string_view>

namespace serrate::io {

inline constexpr std::string_view extension_key = "ARROW:extension:name";
inline constexpr std::string_view extension_notes_key = "ARROW:extension:metadata";
inline constexpr std::string_view variable_shape_tensor = "arrow.variable_shape_tensor";
/// The key of a schema's metadata that describes the columns.
inline constexpr std::string_view table_notes_key = "serrate";
/// Where axis 0 is spatial, this column numbers the rows. Filtering or sorting them makes the affine untrue.
inline constexpr std::string_view position_column = "__serrate__.position";

using Notes = std::map<std::string, std::string, std::less<>>;

}  // namespace serrate::io
