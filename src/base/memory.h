#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

namespace serrate {

/// A pointer that keeps alive whatever owns the bytes behind it.
using Bytes = std::shared_ptr<std::byte>;

/// The deleter of memory that tensors can write to. Every pointer into that memory finds it with `std::get_deleter`,
/// so it can hold what they have in common without another allocation.
struct Storage {
  void operator()(std::byte* /*data*/) noexcept {
    owner = nullptr;
    write_log = nullptr;
  }

  /// Keeps borrowed memory alive.
  std::shared_ptr<const void> owner = {};
  /// For tensor/write_log.h.
  std::shared_ptr<void> write_log = {};
  bool has_write_log = false;
};

/// Uninitialised memory, aligned to a cache line and never null. Throws an `ErrorKind::value` if there isn't enough.
Bytes allocate(int64_t size);

/// A whole file, mapped read-only.
struct MappedFile {
  Bytes data;
  int64_t size = 0;

  std::span<const std::byte> bytes() const { return {data.get(), static_cast<size_t>(size)}; }
};

/// Throws an `ErrorKind::os` unless the path leads to a regular file that can be read.
MappedFile map_file(const std::filesystem::path& path);

}  // namespace serrate
