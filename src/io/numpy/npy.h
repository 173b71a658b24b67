#pragma once

// NumPy's .npy format, versions 1 to 3: as a file of its own, and as a member of an .npz archive.

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/function_ref.h"
#include "base/memory.h"
#include "io/files.h"

namespace serrate::io {

/// Decodes an array from a stream of `size` bytes. `read` fills its argument with the next ones, or throws.
Tensor decode_npy(int64_t size, FunctionRef<void(std::span<std::byte>)> read);

/// The two parts of an array's file. The values are the tensor's own where they lie in row-major order.
struct EncodedNpy {
  std::string header;
  Bytes values;
  size_t values_size = 0;
};

/// Throws an `ErrorKind::value` if the format would lose anything of `x`.
EncodedNpy encode_npy(const Tensor& x);

Contents read_npy(const std::filesystem::path& path, const NameFilter& wanted);
void write_npy(const std::filesystem::path& path, const Contents& contents);

}  // namespace serrate::io
