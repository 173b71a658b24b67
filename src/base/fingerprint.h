#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace serrate {

/// The 128-bit XXH3 hash of some bytes, by which a file or a job is recognised again.
struct Fingerprint {
  uint64_t high = 0;
  uint64_t low = 0;

  static Fingerprint of_bytes(std::span<const std::byte> bytes);
  static Fingerprint of_text(std::string_view text) { return of_bytes(std::as_bytes(std::span(text))); }
  /// Nothing unless the text is 32 hexadecimal digits.
  static std::optional<Fingerprint> from_hex(std::string_view text);
  /// As `xxh128sum` prints it.
  std::string hex() const;

  bool operator==(const Fingerprint&) const = default;
};

}  // namespace serrate
