#pragma once

// What all readers share: their limits, and the wording of their errors.

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "serrate/dtype.h"

namespace serrate::io {

/// Deflate, in gzip and zip alike, cannot compress by more than this factor.
inline constexpr int64_t highest_deflate_ratio = 1032;

/// Throws an `ErrorKind::value` for more arrays than a file may have.
void check_array_count(int64_t count);

/// The bytes of an array. As in NumPy, its lengths must not overflow even if one is 0.
int64_t array_size(std::span<const int64_t> shape, DType dtype);

/// A name in quotes: as plain text, and cut short if it is long.
std::string in_quotes(std::string_view name);

/// Gives each error of `body` this beginning, and plain text. Running out of memory becomes an `ErrorKind::value`.
/// Errors from the system pass as they are, since they name their path already.
void with_context(std::string_view beginning, FunctionRef<void()> body);

}  // namespace serrate::io
