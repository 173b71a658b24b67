#pragma once

// Any tensors as rectangular arrays and one JSON text, which is all that .safetensors and .npz files can hold.

#include <optional>
#include <string>

#include "io/files.h"

namespace serrate::io {

/// The name of the values of a tensor that is saved without one.
inline constexpr std::string_view lone_tensor_name = "data";

struct Stored {
  /// Each tensor's values under its own name, then the tables under reserved ones.
  Dictionary arrays;
  std::string description;
  /// Whether the arrays alone would lose more than their order, and than that a lone tensor has no name.
  bool needs_description = false;

  /// For where the description has no place of its own.
  void add_description_as_array();
};

/// In a format without bfloat16, its bits go as uint16.
Stored take_apart(const Contents& contents, bool has_bfloat16);

/// Without a `description` it looks for one among the arrays, and else gives them as they are. `wanted` is asked once
/// about each tensor. Throws an `ErrorKind::value` for all that `take_apart` cannot have given.
Contents put_together(const Dictionary& arrays, std::optional<std::string_view> description, const NameFilter& wanted);

}  // namespace serrate::io
