#pragma once

#include <vector>

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// How deep graphs can lie inside nodes, counting the model's own. A loop may be typed twice for each one around it.
constexpr int deepest_graph = 16;

/// Gives each node that calls one of the file's own functions its copy of it.
void attach_functions(File& file, const std::vector<FileFunction>& functions);

}  // namespace serrate::onnx
