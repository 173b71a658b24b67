#pragma once

// What the fuzzers of tensors share. Any exception but `Error` ends the program, and so counts as a fault.

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>

#include "base/function_ref.h"
#include "io/files.h"

namespace serrate::fuzz {

inline std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

/// Says whether `body` got through without an `Error`.
bool succeeds(FunctionRef<void()> body);

/// Ends the program unless it holds.
void require(bool holds, std::string_view what);

/// A file of this name in a folder that goes away with the program.
std::filesystem::path scratch_file(std::string_view name, std::string_view bytes);

/// Does what a user would, since a bad table only hurts then. What is saved must load again, and be the same.
void use(const Tensor& x);
/// Uses what a file holds, if it loads. Else the error must be an `ErrorKind::value`.
void load_and_use(const std::filesystem::path& path);

}  // namespace serrate::fuzz
