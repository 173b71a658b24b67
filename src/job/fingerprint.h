#pragma once

// How the ledger recognises a file or a job again.

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "base/fingerprint.h"
#include "job/sample_files.h"

namespace serrate::job {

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
