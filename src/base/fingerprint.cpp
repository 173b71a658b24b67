#include "base/fingerprint.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <charconv>

namespace serrate {

Fingerprint Fingerprint::of_bytes(std::span<const std::byte> bytes) {
  const XXH128_hash_t digest = XXH3_128bits(bytes.data(), bytes.size());
  return {digest.high64, digest.low64};
}

std::optional<Fingerprint> Fingerprint::from_hex(std::string_view text) {
  constexpr size_t digits = 16;
  const auto read_half = [&](size_t start, uint64_t& half) {
    const char* end = text.data() + start + digits;
    return std::from_chars(text.data() + start, end, half, 16).ptr == end;
  };
  Fingerprint result;
  const bool is_valid = text.size() == 2 * digits && read_half(0, result.high) && read_half(digits, result.low);
  return is_valid ? std::optional(result) : std::nullopt;
}

std::string Fingerprint::hex() const { return fmt::format("{:016x}{:016x}", high, low); }

}  // namespace serrate
