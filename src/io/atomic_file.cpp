#include "io/atomic_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <functional>
#include <iterator>
#include <string_view>
#include <thread>
#include <utility>

#include "base/fail.h"

namespace serrate::io {
namespace {

constexpr size_t largest_write = size_t{1} << 30;
constexpr size_t most_flushing_threads = 16;
constexpr std::string_view temporary_prefix = ".serrate-";

std::atomic<uint64_t> temporary_count = 0;
thread_local std::vector<StagedFile>* staged_files = nullptr;

/// Tells apart the machines and containers that share a folder, since each numbers its processes by itself.
uint32_t machine_tag() {
  static std::atomic<uint32_t> known = 0;
  if (known != 0) return known;
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  struct stat processes {};
  stat("/proc/self/ns/pid", &processes);
  return known = static_cast<uint32_t>(std::hash<std::string>()(fmt::format("{} {}", host.data(), processes.st_ino)));
}

bool is_abandoned(const std::filesystem::path& path) {
  const std::string name = path.filename();
  if (!name.starts_with(temporary_prefix) || name.find(".part") == std::string::npos) return false;
  pid_t process = 0;
  const char* rest = std::from_chars(name.data() + temporary_prefix.size(), name.data() + name.size(), process).ptr;
  if (process <= 0) return false;
  const bool is_local = std::string_view(rest).starts_with(fmt::format("-{:08x}-", machine_tag()));
  if (is_local && kill(process, 0) != 0 && errno == ESRCH) return true;
  std::error_code error;
  const auto written = std::filesystem::last_write_time(path, error);
  return !error && written < std::filesystem::file_time_type::clock::now() - std::chrono::hours(24);
}

}  // namespace

StagedFile::StagedFile(StagedFile&& other) noexcept
    : destination_(std::move(other.destination_)),
      target_(std::move(other.target_)),
      temporary_(std::exchange(other.temporary_, {})),
      replaces_(other.replaces_),
      flush_error_(other.flush_error_) {}

StagedFile::~StagedFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void StagedFile::flush() noexcept {
  if (flush_error_) return;
  // The file is opened again because a library that was given its path may have put another file there.
  const int descriptor = open(temporary_.c_str(), O_RDONLY | O_CLOEXEC);
  // EINVAL comes from a file system that has nothing to flush.
  flush_error_ = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL) ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
}

void StagedFile::flush_together(std::span<StagedFile* const> files) {
  std::vector<StagedFile*> replacing;
  std::copy_if(files.begin(), files.end(), std::back_inserter(replacing), [](auto* file) { return file->replaces_; });
  std::atomic<size_t> next = 0;
  const auto flush_some = [&] {
    for (size_t index = next++; index < replacing.size(); index = next++) replacing[index]->flush();
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min(replacing.size(), most_flushing_threads)) helpers.emplace_back(flush_some);
  flush_some();
}

bool StagedFile::publish_if_absent() {
  if (renameat2(AT_FDCWD, temporary_.c_str(), AT_FDCWD, target_.c_str(), RENAME_NOREPLACE) != 0) {
    // NFS cannot rename on this condition, so there the test comes just before the rename.
    struct stat status {};
    if (errno == EEXIST || lstat(target_.c_str(), &status) == 0) return false;
    if (std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_os("write", destination_);
  }
  temporary_.clear();
  return true;
}

void StagedFile::publish() {
  if (!replaces_ && publish_if_absent()) return;
  flush();
  errno = flush_error_.value_or(0);
  if (errno != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_os("write", destination_);
  temporary_.clear();
}

AtomicFile::AtomicFile(const std::filesystem::path& destination) {
  const std::string& name = file_.destination_ = destination.native();
  std::filesystem::path target = destination;
  struct stat earlier {};
  bool replaces = lstat(name.c_str(), &earlier) == 0;
  if (replaces && S_ISLNK(earlier.st_mode)) {
    std::error_code leads_nowhere;
    const std::filesystem::path linked = std::filesystem::canonical(destination, leads_nowhere);
    replaces = !leads_nowhere && stat(linked.c_str(), &earlier) == 0;
    if (replaces) target = linked;
  }
  if (replaces && !S_ISREG(earlier.st_mode)) {
    errno = S_ISDIR(earlier.st_mode) ? EISDIR : ENODEV;
    fail_os("write", name);
  }
  // Renaming would get past the protection of a read-only file.
  if (replaces && access(target.c_str(), W_OK) != 0) fail_os("write", name);
  file_.target_ = target.native();
  file_.replaces_ = replaces;

  // The name does not grow from the target's, which may already be as long as names can be.
  do {
    target.replace_filename(
        fmt::format("{}{}-{:08x}-{}.part", temporary_prefix, getpid(), machine_tag(), temporary_count++));
    descriptor_ = open(target.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  } while (descriptor_ < 0 && errno == EEXIST);
  if (descriptor_ < 0) fail_os("write", name);
  file_.temporary_ = target.native();
  // A file system without permissions refuses this, and has none to keep.
  if (replaces) fchmod(descriptor_, earlier.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), largest_write));
    if (written < 0 && errno != EINTR) fail_os("write", file_.destination_);
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void AtomicFile::commit() {
  // Network file systems report a full disk only on closing.
  if (close(std::exchange(descriptor_, -1)) != 0) fail_os("write", file_.destination_);
  if (staged_files == nullptr) return file_.publish();
  staged_files->push_back(std::move(file_));
}

StagingScope::StagingScope(std::vector<StagedFile>& files) : previous_(std::exchange(staged_files, &files)) {}

StagingScope::~StagingScope() { staged_files = previous_; }

void remove_abandoned_files(const std::filesystem::path& folder) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error); !error && entry != end(entry);
       entry.increment(error)) {
    if (is_abandoned(entry->path())) unlink(entry->path().c_str());
  }
}

}  // namespace serrate::io
