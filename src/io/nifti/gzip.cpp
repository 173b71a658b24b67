#include "io/nifti/gzip.h"

#include <libdeflate.h>

#include <algorithm>
#include <memory>
#include <new>

#include "base/fail.h"

namespace serrate::io {
namespace {

/// Deflate cannot pack tighter than this.
constexpr int64_t highest_ratio = 1032;
constexpr int fast_level = 2;

/// The last four bytes hold the size, but only of the last member and modulo 4 GiB.
int64_t guess_size(std::span<const std::byte> packed) {
  int64_t size = 0;
  for (size_t place = 1; place <= std::min<size_t>(4, packed.size()); ++place) {
    size = size << 8 | std::to_integer<int64_t>(packed[packed.size() - place]);
  }
  return std::clamp(size, std::ssize(packed), highest_ratio * std::ssize(packed));
}

}  // namespace

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

MappedFile gunzip(std::span<const std::byte> packed) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  const int64_t most = highest_ratio * std::ssize(packed);
  int64_t capacity = guess_size(packed);
  MappedFile result{allocate(capacity), 0};
  // As gzip itself does, this passes over padding after the last member.
  while (is_gzip(packed)) {
    size_t read = 0;
    size_t written = 0;
    const libdeflate_result status =
        libdeflate_gzip_decompress_ex(decompressor.get(), packed.data(), packed.size(), result.data.get() + result.size,
                                      capacity - result.size, &read, &written);
    if (status == LIBDEFLATE_SUCCESS) {
      packed = packed.subspan(read);
      result.size += static_cast<int64_t>(written);
    } else if (status == LIBDEFLATE_INSUFFICIENT_SPACE && capacity < most) {
      capacity = std::min(2 * capacity, most);
      const Bytes larger = allocate(capacity);
      std::copy_n(result.data.get(), result.size, larger.get());
      result.data = larger;
    } else {
      fail(ErrorKind::value, "its gzip stream is cut off or damaged");
    }
  }
  return result;
}

MappedFile gzip(std::span<const std::byte> bytes) {
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(fast_level), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  const size_t capacity = libdeflate_gzip_compress_bound(compressor.get(), bytes.size());
  Bytes packed = allocate(static_cast<int64_t>(capacity));
  const size_t size = libdeflate_gzip_compress(compressor.get(), bytes.data(), bytes.size(), packed.get(), capacity);
  return {std::move(packed), static_cast<int64_t>(size)};
}

}  // namespace serrate::io
