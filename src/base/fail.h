#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string_view>

#include "serrate/error.h"

namespace serrate {

[[noreturn]] void throw_formatted(ErrorKind kind, fmt::string_view text, fmt::format_args arguments);

/// Throws an `Error` with a formatted message.
template <class... Arguments>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Arguments...> text, Arguments&&... arguments) {
  throw_formatted(kind, text, fmt::make_format_args(arguments...));
}

[[noreturn]] void throw_formatted(int64_t sample, ErrorKind kind, fmt::string_view text, fmt::format_args arguments);

/// As `fail`, for a message that names the sample at fault. Callers read it from `Error::sample`.
template <class... Arguments>
[[noreturn]] void fail_sample(int64_t sample, ErrorKind kind, fmt::format_string<Arguments...> text,
                              Arguments&&... arguments) {
  throw_formatted(sample, kind, text, fmt::make_format_args(arguments...));
}

/// Throws an `ErrorKind::os` for the current `errno`, as in: cannot open "a.npy": No such file or directory.
/// `Error::path` is `path`.
[[noreturn]] void fail_os(std::string_view action, std::string_view path);

[[noreturn]] void fail_overflow();

/// Arithmetic on sizes that come from outside.
inline int64_t checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail_overflow();
  return sum;
}

inline int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail_overflow();
  return product;
}

}  // namespace serrate
