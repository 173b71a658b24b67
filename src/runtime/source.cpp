#include "runtime/source.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.h"

namespace serrate::runtime {
namespace {

namespace fs = std::filesystem;

/// False if the file has been cut short. Reading its mapping would then raise SIGBUS, so the system does the reading.
bool copy_mapped(std::span<const std::byte> mapped, std::span<std::byte> out, const fs::path& path) {
  constexpr size_t block_size = 1 << 20;
  const int buffer = memfd_create("serrate", MFD_CLOEXEC);
  if (buffer < 0) fail_os("copy", path.native());
  const std::unique_ptr<const int, void (*)(const int*)> closer(&buffer, [](const int* opened) { close(*opened); });
  for (size_t done = 0; done < mapped.size();) {
    const ssize_t count = pwrite(buffer, mapped.data() + done, std::min(block_size, mapped.size() - done), 0);
    if (count < 0 && errno == EFAULT) return false;
    if (count <= 0 || pread(buffer, out.data() + done, count, 0) != count) fail_os("copy", path.native());
    done += count;
  }
  return true;
}

/// The pages stay in the system's cache, and no longer count as the process's.
void release_pages(const Source::Part& part, std::span<const std::byte> range) {
  // Reading one page maps its neighbours too, which may be those of an earlier range.
  constexpr uintptr_t neighbourhood = 2 << 20;
  const auto first = reinterpret_cast<uintptr_t>(part.content.data.get());
  const uintptr_t offset = reinterpret_cast<uintptr_t>(range.data()) - first;
  if (!part.is_mapped || offset >= static_cast<uintptr_t>(part.content.size)) return;
  const uintptr_t start = offset - std::min(offset, (first + offset) % neighbourhood);
  madvise(part.content.data.get() + start, offset + range.size() - start, MADV_DONTNEED);
}

void release_pages(const Source::Part& part) { release_pages(part, part.content.bytes()); }

}  // namespace

Source::Source(const fs::path& path) : path_(path) {
  map_part({});
  std::error_code no_working_folder;
  absolute_path_ = fs::absolute(path, no_working_folder);
}

Source::Source(const std::map<fs::path, MappedFile>& contents, fs::path path)
    : path_(std::move(path)), absolute_path_(path_) {
  for (const auto& [name, content] : contents) {
    try {
      const bool may_be_there = !path_.empty() && fs::exists(place_of(name));
      if (may_be_there && map_part(name).size == content.size &&
          parts_.at(name).fingerprint == Fingerprint::of_bytes(content.bytes())) {
        continue;
      }
    } catch (const std::exception&) {
      // A file that cannot be read is not needed either.
    }
    parts_[name] = {content};
  }
}

fs::path Source::place_of(const fs::path& name) const { return name.empty() ? path_ : path_.parent_path() / name; }

const MappedFile& Source::map_part(const fs::path& name) {
  const MappedFile content = map_file(place_of(name));
  const Part& part = parts_[name] = {content, Fingerprint::of_bytes(content.bytes()), true};
  release_pages(part);
  return part.content;
}

onnx::File Source::read() {
  const onnx::OpenWeights open = [&](const fs::path& name) {
    return parts_.contains(name) ? parts_.at(name).content : map_part(name);
  };
  // So the weights count once while they are copied, and not as the file's pages too.
  const auto release = [&](std::string_view copied) {
    for (const auto& [name, part] : parts_) release_pages(part, std::as_bytes(std::span(copied)));
  };
  onnx::File file = onnx::read_file(parts_.at({}).content.bytes(), path_.empty() ? nullptr : open, release);
  for (const auto& [name, part] : parts_) release_pages(part);
  return file;
}

void Source::copy(const fs::path& name, std::span<std::byte> out) const {
  const Part& part = parts_.at(name);
  if (!part.is_mapped) {
    std::ranges::copy(part.content.bytes(), out.begin());
    return;
  }
  const bool is_whole = copy_mapped(part.content.bytes(), out, place_of(name));
  release_pages(part);
  if (is_whole && Fingerprint::of_bytes(out) == part.fingerprint) return;
  fail(ErrorKind::model, "\"{}\" has been overwritten since the model was loaded; a model from bytes needs no file",
       place_of(name).native());
}

}  // namespace serrate::runtime
