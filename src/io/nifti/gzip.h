#pragma once

#include <cstddef>
#include <span>

#include "base/memory.h"

namespace serrate::io {

bool is_gzip(std::span<const std::byte> bytes);

/// All members of a gzip file, in writable memory. Throws an `ErrorKind::value` if one is damaged or cut off.
MappedFile gunzip(std::span<const std::byte> packed);

/// One member, packed for speed rather than size.
MappedFile gzip(std::span<const std::byte> bytes);

}  // namespace serrate::io
