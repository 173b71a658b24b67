#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace serrate::io {

/// A hidden file that waits to take its destination's name. It is removed unless it is published.
class StagedFile {
 public:
  StagedFile(StagedFile&& other) noexcept;
  StagedFile& operator=(StagedFile&&) = delete;
  ~StagedFile();

  /// As the caller spelt it.
  const std::string& destination() const { return destination_; }
  const std::string& temporary_path() const { return temporary_; }

  /// Takes the name only if no file has it, and says whether it did.
  bool publish_if_absent();
  /// Takes the name in any case. Before a file is replaced the new one reaches the disk, so that a power cut leaves one
  /// of the two.
  void publish();

  /// Brings to the disk those that will replace a file. Doing many at once is several times faster than leaving each to
  /// `publish`, which still reports any error.
  static void flush_together(std::span<StagedFile* const> files);

 private:
  friend class AtomicFile;
  StagedFile() = default;
  void flush() noexcept;

  std::string destination_;
  /// The destination, or where it leads if it is a link.
  std::string target_;
  std::string temporary_;
  bool replaces_ = false;
  /// The `errno` of flushing, or 0, once that has been tried.
  std::optional<int> flush_error_;
};

/// A file that takes its name only once it is complete. Until then it is a hidden file in the same folder, which goes
/// away unless `commit` is called. A link at the destination is followed, and an earlier file's permissions are kept.
class AtomicFile {
 public:
  explicit AtomicFile(const std::filesystem::path& destination);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::span<const std::byte> bytes);
  /// For libraries that write to a path themselves.
  const std::string& temporary_path() const { return file_.temporary_path(); }
  void commit();

 private:
  StagedFile file_;
  int descriptor_ = -1;
};

/// While this lives, each `AtomicFile` that this thread commits is added to `files` and is not yet published. So a
/// caller can look at what a format's writer has written, before it replaces anything.
class StagingScope {
 public:
  explicit StagingScope(std::vector<StagedFile>& files);
  ~StagingScope();
  StagingScope(const StagingScope&) = delete;
  StagingScope& operator=(const StagingScope&) = delete;

 private:
  std::vector<StagedFile>* previous_;
};

/// Removes the hidden files that killed processes left in this folder: those of processes on this machine that have
/// ended, and any that nobody has written to for a day.
void remove_abandoned_files(const std::filesystem::path& folder);

}  // namespace serrate::io
