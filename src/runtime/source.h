#pragma once

#include <filesystem>
#include <map>
#include <span>

#include "base/fingerprint.h"
#include "base/memory.h"
#include "onnx/reading/file.h"

namespace serrate::runtime {

/// The files that a model was read from, as they were then. They stay mapped, which takes none of the process's own
/// memory, and outlasts their being moved, replaced or deleted. Only writing into one loses it.
class Source {
 public:
  struct Part {
    MappedFile content;
    Fingerprint fingerprint = {};
    /// Otherwise the content lies in memory, and never changes.
    bool is_mapped = false;
  };
  /// By their paths within the model's folder. The model's own file has the empty one.
  using Parts = std::map<std::filesystem::path, Part>;

  /// It has no files, as for bytes that a caller has only lent.
  Source() = default;
  explicit Source(const std::filesystem::path& path);
  /// From contents in memory. Each that the files at `path` have too is mapped from there, and not kept.
  Source(const std::map<std::filesystem::path, MappedFile>& contents, std::filesystem::path path);

  /// As it was given. It is empty for a model that came as bytes.
  const std::filesystem::path& path() const { return path_; }
  const std::filesystem::path& absolute_path() const { return absolute_path_; }
  /// Complete once the model has been read.
  const Parts& parts() const { return parts_; }

  onnx::File read();
  /// Fills `out`, which has the part's size. Throws if the file has been written into since it was read.
  void copy(const std::filesystem::path& name, std::span<std::byte> out) const;

 private:
  std::filesystem::path place_of(const std::filesystem::path& name) const;
  const MappedFile& map_part(const std::filesystem::path& name);

  std::filesystem::path path_;
  std::filesystem::path absolute_path_;
  Parts parts_;
};

}  // namespace serrate::runtime
