// The first byte says how the rest becomes NIfTI files.

#include <string>

#include "io/nifti/gzip.h"
#include "support/harness.h"

namespace serrate::fuzz {
namespace {

enum Flag { paired = 1, by_voxels = 2, named_gz = 4, packed_here = 8, in_two_members = 16 };

std::string gzipped(std::string_view bytes) {
  const MappedFile packed = io::gzip(std::as_bytes(std::span(bytes)));
  return {reinterpret_cast<const char*>(packed.data.get()), static_cast<size_t>(packed.size)};
}

/// Packing here gets past gzip's checksum.
std::filesystem::path write(const std::string& name, std::string_view bytes, int flags) {
  if ((flags & named_gz) == 0) return scratch_file(name, bytes);
  if ((flags & packed_here) == 0) return scratch_file(name + ".gz", bytes);
  if ((flags & in_two_members) == 0) return scratch_file(name + ".gz", gzipped(bytes));
  const size_t cut = bytes.size() / 3;
  return scratch_file(name + ".gz", gzipped(bytes.substr(0, cut)) + gzipped(bytes.substr(cut)));
}

void run(int flags, std::string_view bytes) {
  if ((flags & paired) == 0) return load_and_use(write("a.nii", bytes, flags));
  // NIfTI-1's header starts with the low byte of its size, 348, in little-endian files.
  const size_t cut = std::min<size_t>(bytes.starts_with('\x5c') ? 348 : 540, bytes.size());
  const std::filesystem::path header = write("a.hdr", bytes.substr(0, cut), flags);
  const std::filesystem::path voxels = write("a.img", bytes.substr(cut), flags);
  load_and_use((flags & by_voxels) != 0 ? voxels : header);
}

}  // namespace
}  // namespace serrate::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size > 0) serrate::fuzz::run(data[0], serrate::fuzz::as_text(data + 1, size - 1));
  return 0;
}
