// An input is a .safetensors file.

#include <cstring>

#include "support/harness.h"
#include "support/json_mutator.h"

using namespace serrate::fuzz;

namespace {

/// Changes the header or the description in it, and keeps the rest of the file in step.
std::optional<std::string> with_another_header(std::string_view file, unsigned seed) {
  uint64_t length = 0;
  if (file.size() < sizeof(length)) return std::nullopt;
  std::memcpy(&length, file.data(), sizeof(length));
  file.remove_prefix(sizeof(length));
  if (length > file.size()) return std::nullopt;
  std::string values(file.substr(length));
  std::optional<std::string> header(file.substr(0, length));
  if (seed % 4 == 0 && !values.empty()) {
    LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(values.data()), values.size(), values.size());
  } else {
    header = mutate_json(*header, seed);
  }
  if (!header) return std::nullopt;
  length = header->size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + *header + values;
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  return replace_input(data, size, capacity, with_another_header(as_text(data, size), seed));
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  load_and_use(scratch_file("a.safetensors", as_text(data, size)));
  return 0;
}
