#include "base/plain_text.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstdint>

namespace serrate {
namespace {

struct Character {
  char32_t code = 0;
  /// 0 if the bytes are not UTF-8.
  size_t size = 0;
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const size_t size = std::countl_one(lead);
  if (size == 0) return {lead, 1};
  if (size == 1 || size > 4 || size > text.size()) return {};
  char32_t code = lead & (0x7fU >> size);
  for (const char next : text.substr(1, size - 1)) {
    if ((next & 0xc0) != 0x80) return {};
    code = code << 6 | (next & 0x3f);
  }
  const char32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < least || code > 0x10ffff || surrogate ? Character{} : Character{code, size};
}

bool steers_terminal(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code < 0xa0);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  const bool sets_direction = code == 0x61c || code == 0x200e || code == 0x200f;
  return control || reorders || sets_direction;
}

}  // namespace

std::string plain_text(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    if (size == 0 || (size == 1 && steers_terminal(code))) {
      result += fmt::format("\\x{:02x}", static_cast<unsigned char>(text.front()));
    } else if (steers_terminal(code)) {
      result += fmt::format("\\u{:04x}", static_cast<uint32_t>(code));
    } else {
      result += text.substr(0, size);
    }
    text.remove_prefix(std::max<size_t>(size, 1));
  }
  return result;
}

std::string shown(std::string_view text, size_t longest) {
  if (text.size() <= longest) return plain_text(text);
  // The cut must not fall inside a character.
  size_t end = longest;
  while (end > 0 && end + 3 > longest && (static_cast<unsigned char>(text[end]) & 0xc0) == 0x80) --end;
  return plain_text(text.substr(0, end)) + "...";
}

std::string plain_lines(std::string_view text, std::string_view indent) {
  while (text.ends_with('\n')) text.remove_suffix(1);
  std::string result;
  for (size_t end = text.find('\n'); end != std::string_view::npos; end = text.find('\n')) {
    result += fmt::format("{}\n{}", plain_text(text.substr(0, end)), indent);
    text.remove_prefix(end + 1);
  }
  return result + plain_text(text);
}

}  // namespace serrate
