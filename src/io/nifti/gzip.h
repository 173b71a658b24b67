#pragma once

#include <cstddef>
#include <span>

#include "base/memory.h"

namespace serrate::io {

bool is_gzip(std::span<const std::byte> bytes);

/// The first `size` bytes of what a gzip file holds, or all if there are fewer. Their checksum is not verified.
MappedFile gunzip_start(std::span<const std::byte> compressed, int64_t size);

/// All members of a gzip file, in writable memory. Throws an `ErrorKind::value` if one is damaged or cut off, if they
/// cannot hold the `expected` bytes, or if they hold far more.
MappedFile gunzip(std::span<const std::byte> compressed, int64_t expected);

/// One member, compressed for speed rather than size.
MappedFile gzip(std::span<const std::byte> bytes);

}  // namespace serrate::io
