#include "io/nifti/gzip.h"

#include <libdeflate.h>
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <new>
#include <optional>

#include "base/fail.h"
#include "io/reading.h"

namespace serrate::io {
namespace {

constexpr int fast_level = 2;
/// A stream may hold twice what is expected of it, and this much more.
constexpr int64_t free_surplus = int64_t{64} << 20;
/// Added to zlib's `windowBits`, this asks for gzip's framing.
constexpr int gzip_framing = 16;

[[noreturn]] void fail_damaged() { fail(ErrorKind::value, "its gzip stream is cut off or damaged"); }

/// None if it takes more than `capacity` bytes.
std::optional<MappedFile> gunzip_within(std::span<const std::byte> compressed, int64_t capacity) {
  const std::unique_ptr<libdeflate_decompressor, void (*)(libdeflate_decompressor*)> decompressor(
      libdeflate_alloc_decompressor(), libdeflate_free_decompressor);
  if (!decompressor) throw std::bad_alloc();
  MappedFile result{allocate(capacity), 0};
  // As gzip itself does, this passes over padding after the last member.
  while (is_gzip(compressed)) {
    size_t read = 0;
    size_t written = 0;
    const libdeflate_result status =
        libdeflate_gzip_decompress_ex(decompressor.get(), compressed.data(), compressed.size(),
                                      result.data.get() + result.size, capacity - result.size, &read, &written);
    if (status == LIBDEFLATE_INSUFFICIENT_SPACE) return std::nullopt;
    if (status != LIBDEFLATE_SUCCESS) fail_damaged();
    compressed = compressed.subspan(read);
    result.size += static_cast<int64_t>(written);
  }
  return result;
}

}  // namespace

bool is_gzip(std::span<const std::byte> bytes) {
  return bytes.size() >= 2 && bytes[0] == std::byte{0x1f} && bytes[1] == std::byte{0x8b};
}

// libdeflate is much faster, but only zlib can stop in the middle of a stream.
MappedFile gunzip_start(std::span<const std::byte> compressed, int64_t size) {
  const Bytes start = allocate(size);
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(const_cast<std::byte*>(compressed.data())),
                  .avail_in = static_cast<uInt>(std::min<size_t>(compressed.size(), UINT_MAX)),
                  .next_out = reinterpret_cast<Bytef*>(start.get()),
                  .avail_out = static_cast<uInt>(size)};
  if (inflateInit2(&stream, MAX_WBITS + gzip_framing) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
  while (stream.avail_out > 0 && is_gzip(std::as_bytes(std::span(stream.next_in, stream.avail_in)))) {
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status != Z_STREAM_END && (status != Z_OK || stream.avail_out > 0)) fail_damaged();
    inflateReset(&stream);
  }
  return {start, size - stream.avail_out};
}

MappedFile gunzip(std::span<const std::byte> compressed, int64_t expected) {
  const int64_t possible = highest_deflate_ratio * std::ssize(compressed);
  if (expected > possible) {
    fail(ErrorKind::value, "it is cut off: expected {} bytes, which a gzip stream of {} cannot hold", expected,
         compressed.size());
  }
  const int64_t most = std::min(2 * expected + free_surplus, possible);
  for (const int64_t capacity : {expected, most}) {
    if (std::optional<MappedFile> result = gunzip_within(compressed, capacity)) return std::move(*result);
  }
  fail(ErrorKind::value, "its gzip stream is damaged or far too long: expected {} bytes, got more than {}", expected,
       most);
}

MappedFile gzip(std::span<const std::byte> bytes) {
  const std::unique_ptr<libdeflate_compressor, void (*)(libdeflate_compressor*)> compressor(
      libdeflate_alloc_compressor(fast_level), libdeflate_free_compressor);
  if (!compressor) throw std::bad_alloc();
  const size_t capacity = libdeflate_gzip_compress_bound(compressor.get(), bytes.size());
  Bytes compressed = allocate(static_cast<int64_t>(capacity));
  const size_t size =
      libdeflate_gzip_compress(compressor.get(), bytes.data(), bytes.size(), compressed.get(), capacity);
  return {std::move(compressed), static_cast<int64_t>(size)};
}

}  // namespace serrate::io
