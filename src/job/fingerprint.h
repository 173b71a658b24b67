#pragma once

// How the ledger recognises a file or a job again.

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "job/sample_files.h"

namespace serrate::job {

/// The 128-bit XXH3 hash of some bytes.
struct Fingerprint {
  uint64_t high = 0;
  uint64_t low = 0;

  static Fingerprint of_text(std::string_view text);
  /// Nothing unless the text is 32 hexadecimal digits.
  static std::optional<Fingerprint> from_hex(std::string_view text);
  /// As `xxh128sum` prints it.
  std::string hex() const;

  bool operator==(const Fingerprint&) const = default;
};

/// What the file system says of a file, and changes when the file is written or replaced. It holds only within one run:
/// a copy of a file has the same fingerprint and another state.
struct FileState {
  FileIdentity identity;
  int64_t size = 0;
  int64_t modified_seconds = 0;
  int64_t modified_nanoseconds = 0;

  auto operator<=>(const FileState&) const = default;
};

/// Nothing if the path leads nowhere.
std::optional<FileState> state_of(const std::string& path);

struct ExaminedFile {
  /// From just before it was read.
  FileState state;
  Fingerprint fingerprint;
};

/// Reads the whole file. Nothing, with `errno` set, unless the path leads to a regular file that can be read.
std::optional<ExaminedFile> examine_file(const std::string& path);

}  // namespace serrate::job
