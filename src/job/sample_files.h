#pragma once

// Finds the samples that a list of files and folders names.

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/options.h"

namespace serrate::job {

/// Tells whether two paths or links lead to the same file.
struct FileIdentity {
  uint64_t device = 0;
  uint64_t inode = 0;

  auto operator<=>(const FileIdentity&) const = default;
};

/// Nothing if the path leads nowhere.
std::optional<FileIdentity> identify(const std::string& path);

/// Paths are strings because a list of these can be long, and a `std::filesystem::path` is several times larger.
struct SampleFile {
  std::string path;
  /// The path below the folder that was given, or the bare name of a file that was given itself.
  std::string relative;
  /// With `Options::channels`, `path` is the first channel, these are the others, and `relative` has no ending.
  std::vector<std::string> more_channels = {};
};

struct FoundSamples {
  std::vector<SampleFile> files;
  /// How many arguments and folders could not be used. Each has been reported.
  int64_t failures = 0;
};

/// Takes files as they are, and walks folders in sorted order, leaving out hidden names and unknown extensions. A scan
/// in a format that cannot be read is a failure. The walk does not descend into `excluded`, so that earlier results are
/// not taken for samples.
FoundSamples find_samples(const std::vector<std::string>& arguments, const Options& options, Reporter& reporter,
                          std::optional<FileIdentity> excluded = {});

}  // namespace serrate::job
