#include "job/fingerprint.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <new>

namespace serrate::job {
namespace {

constexpr int64_t hashed_block_bytes = 256 << 10;

FileState state_in(const struct stat& status) {
  return {{status.st_dev, status.st_ino}, status.st_size, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::optional<ExaminedFile> examine_open_file(int descriptor) {
  struct stat status {};
  if (fstat(descriptor, &status) != 0) return std::nullopt;
  errno = ENODEV;
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  if (!hash) throw std::bad_alloc();
  XXH3_128bits_reset(hash.get());
  std::string block(std::min(status.st_size, hashed_block_bytes), '\0');
  for (int64_t left = status.st_size; left > 0;) {
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    XXH3_128bits_update(hash.get(), block.data(), count);
    left -= count;
  }
  const XXH128_hash_t digest = XXH3_128bits_digest(hash.get());
  return ExaminedFile{state_in(status), {digest.high64, digest.low64}};
}

}  // namespace

std::optional<FileState> state_of(const std::string& path) {
  struct stat status {};
  return stat(path.c_str(), &status) == 0 ? std::optional(state_in(status)) : std::nullopt;
}

std::optional<ExaminedFile> examine_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return std::nullopt;
  const auto close_file = [](const int* opened) { close(*opened); };
  const std::unique_ptr<int, decltype(close_file)> closer(&descriptor, close_file);
  return examine_open_file(descriptor);
}

}  // namespace serrate::job
