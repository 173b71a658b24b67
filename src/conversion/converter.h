#pragma once

#include <string>
#include <vector>

#include "onnx/reading/file.h"

namespace serrate::onnx {

struct Converted {
  File file;
  std::vector<std::string> repairs;
};

/// The same model with its repairs applied, its functions inlined and each ATen node as standard ones. Throws an
/// `ErrorKind::model` that lists all nodes without a standard form, if the outputs need any.
Converted to_standard(const File& file);

}  // namespace serrate::onnx
