#pragma once

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// Throws an `ErrorKind::model` that lists all that the file needs and we lack.
void check_support(const File& file);

}  // namespace serrate::onnx
