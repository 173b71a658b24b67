#pragma once

#include <string_view>
#include <vector>

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// A node's inputs, and the names that its graphs take from around them.
std::vector<std::string_view> names_read(const FileNode& node);
/// The nodes in the file's order, but each after those that it reads.
std::vector<const FileNode*> in_order(const std::vector<FileNode>& nodes);

}  // namespace serrate::onnx
