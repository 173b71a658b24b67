#pragma once

#include "onnx/reading/file.h"

namespace serrate::onnx {

constexpr int64_t oldest_opset = 7;

/// Whether we have the node's operator and attributes, and those of all the nodes inside it.
bool is_supported(const FileNode& node, const File& file);

/// Throws an `ErrorKind::model` that lists all that the file needs and we lack.
void check_support(const File& file);

}  // namespace serrate::onnx
