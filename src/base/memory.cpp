#include "base/memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/fail.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>  // Its macros do nothing without the sanitizer.
#else
#define ASAN_POISON_MEMORY_REGION(start, size)
#endif

namespace serrate {
namespace {

constexpr int64_t cache_line = 64;
constexpr int64_t head_size = 80;
constexpr int64_t huge_page = int64_t{2} << 20;
constexpr int64_t largest_allocation = int64_t{1} << 46;

/// Asks for huge pages where a block holds whole ones: they spare page faults and TLB misses.
void advise_huge_pages([[maybe_unused]] std::byte* data, [[maybe_unused]] int64_t size) {
#ifdef MADV_HUGEPAGE
  const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(data) % huge_page);
  if (size - skipped >= huge_page) madvise(data + skipped, (size - skipped) / huge_page * huge_page, MADV_HUGEPAGE);
#endif
}

/// Puts a shared pointer's record at the head of the block that it owns, which spares a second allocation.
template <class Record>
struct HeadOfBlock {
  using value_type = Record;

  explicit HeadOfBlock(void* start) : block(start) {}
  template <class Other>
  explicit HeadOfBlock(const HeadOfBlock<Other>& other) : block(other.block) {}

  Record* allocate(size_t /*count*/) const {
    static_assert(sizeof(Record) <= head_size);
    return static_cast<Record*>(block);
  }
  void deallocate(Record* record, size_t /*count*/) const { std::free(record); }
  friend bool operator==(const HeadOfBlock&, const HeadOfBlock&) = default;

  void* block;
};

}  // namespace

Bytes allocate(int64_t size) {
  // Aligning by hand lets malloc serve small blocks from its caches, which posix_memalign passes by.
  void* block = size >= 0 && size <= largest_allocation ? std::malloc(head_size + size + cache_line) : nullptr;
  if (block == nullptr) fail(ErrorKind::value, "cannot allocate {} bytes", size);
  std::byte* const body = static_cast<std::byte*>(block) + head_size;
  std::byte* const data = body + -reinterpret_cast<uintptr_t>(body) % cache_line;
  // The spare bytes would hide a small overrun.
  ASAN_POISON_MEMORY_REGION(body, data - body);
  ASAN_POISON_MEMORY_REGION(data + size, body + cache_line - data);
  advise_huge_pages(data, size);
  return {data, Storage(), HeadOfBlock<std::byte>(block)};
}

MappedFile map_file(const std::filesystem::path& path) {
  // Without O_NONBLOCK, opening a named pipe waits for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail_os("open", path.native());
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* opened) { close(*opened); });

  struct stat status {};
  if (fstat(descriptor, &status) != 0) fail_os("read", path.native());
  if (!S_ISREG(status.st_mode)) {
    errno = S_ISDIR(status.st_mode) ? EISDIR : ENODEV;
    fail_os("read", path.native());
  }
  const int64_t size = status.st_size;
  if (size == 0) return {allocate(0), 0};
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapped == MAP_FAILED) fail_os("map", path.native());
  return {Bytes(static_cast<std::byte*>(mapped), [size](std::byte* data) { munmap(data, size); }), size};
}

}  // namespace serrate
