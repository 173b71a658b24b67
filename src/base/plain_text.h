#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace serrate {

/// Makes text from a file safe to show. What a terminal would obey (control characters, marks that reorder text) and
/// bytes that are not UTF-8 become escapes such as \x1b and \u202e. The result is UTF-8, and a second pass keeps it.
std::string plain_text(std::string_view text);

/// The same for a name or a value from a file, which may have any length. After `longest` bytes it is cut off with
/// "...".
std::string shown(std::string_view text, size_t longest = 1000);

/// As `plain_text`, but newlines stay, each followed by `indent`. The result ends without one.
std::string plain_lines(std::string_view text, std::string_view indent = "");

}  // namespace serrate
