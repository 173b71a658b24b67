#pragma once

// A file's values of narrow types. The graph has their numbers in the type that is `wider`, so most nodes need not
// know. The few that do ask the scope, which follows the narrow type from name to name.

#include <optional>

#include "base/narrow_types.h"
#include "onnx/translation.h"

namespace serrate::onnx {

/// What is known of one of the file's values, beyond its type in the graph.
struct Narrow {
  /// Null for a value of a usual type.
  const NarrowType* type = nullptr;
  /// The `NarrowTensor` of the file that it is, if any, or that it is the transpose of.
  const Constant* stored = nullptr;
  bool is_transposed = false;

  static Narrow of(const Constant& constant);
};

/// A constant of the file as a value. The numbers of a large `NarrowTensor` are left for a back end to unpack.
ValueId add_file_constant(graph::Builder& graph, const Constant& constant);
/// What each code stands for, in the wider type.
Constant levels_of(const NarrowType& type);

Narrow narrow_input(const FileNode& node, size_t index, const Scope& scope);
Narrow narrow_output(const FileNode& node, size_t index, const Scope& scope);

/// The results of a standard node that works otherwise on narrow types, or nothing.
std::optional<ValueIds> translate_narrow(NodeContext& node);

}  // namespace serrate::onnx
