#pragma once

// The .safetensors format: the length of a JSON header, the header, and little-endian arrays without gaps.

#include "io/files.h"

namespace serrate::io {

/// The tensors stand on a private mapping of the file, so writing to them does not change it.
Contents read_safetensors(const std::filesystem::path& path, const NameFilter& wanted);
void write_safetensors(const std::filesystem::path& path, const Contents& contents);

}  // namespace serrate::io
