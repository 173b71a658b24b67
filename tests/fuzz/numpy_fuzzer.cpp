// An input is an .npy or .npz file. Or, to get past zip's checksums, it lists the members of an archive that is built
// here: each as "\n=", a letter for how to pack it, its name, a newline and its bytes. JSON becomes an array first.

#include <zip.h>

#include <deque>
#include <string>

#include "io/numpy/npy.h"
#include "support/harness.h"

namespace serrate::fuzz {
namespace {

constexpr std::string_view separator = "\n=";

std::string as_member(std::string_view bytes) {
  if (!bytes.starts_with('{')) return std::string(bytes);
  const Tensor text = borrow(std::span(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  return io::encode_npy(text).header + std::string(bytes);
}

void add_member(zip_t* archive, const std::string& heading, const std::string& bytes) {
  if (heading.empty()) return;
  zip_source_t* source = zip_source_buffer(archive, bytes.data(), bytes.size(), 0);
  const zip_int64_t index = zip_file_add(archive, heading.c_str() + 1, source, 0);
  if (index < 0) return zip_source_free(source);
  zip_set_file_compression(archive, index, heading[0] == 'z' ? ZIP_CM_DEFLATE : ZIP_CM_STORE, 1);
}

void build_and_use(std::string_view listing) {
  const std::filesystem::path path = scratch_file("a.npz", "");
  zip_t* archive = zip_open(path.c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
  require(archive != nullptr, "libzip can start an archive");
  // The archive reads them when it is closed.
  std::deque<std::string> members;
  while (!listing.empty()) {
    listing.remove_prefix(separator.size());
    const std::string_view member = listing.substr(0, listing.find(separator));
    listing.remove_prefix(member.size());
    const size_t end = member.find('\n');
    if (end == std::string_view::npos) continue;
    add_member(archive, std::string(member.substr(0, end)), members.emplace_back(as_member(member.substr(end + 1))));
  }
  if (zip_close(archive) != 0) return zip_discard(archive);
  if (std::filesystem::exists(path)) load_and_use(path);
}

}  // namespace
}  // namespace serrate::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace serrate::fuzz;
  const std::string_view bytes = as_text(data, size);
  if (bytes.starts_with(separator)) {
    build_and_use(bytes);
  } else {
    load_and_use(scratch_file(bytes.starts_with("PK") ? "a.npz" : "a.npy", bytes));
  }
  return 0;
}
