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
  /// False if all tensors are plain arrays. The description then says only their order, and whether one is lone.
  bool needs_description = false;

  /// For a format whose header cannot hold the description.
  void add_description_as_array();
};

/// In a format without bfloat16, its bits go as uint16.
Stored take_apart(const Contents& contents, bool has_bfloat16);

/// Without a `description` it looks for one among the arrays, and else gives them as they are. `wanted` is asked once
/// about each tensor. Throws an `ErrorKind::value` for anything that `take_apart` could not have written.
Contents put_together(const Dictionary& arrays, std::optional<std::string_view> description, const NameFilter& wanted);

}  // namespace serrate::io
