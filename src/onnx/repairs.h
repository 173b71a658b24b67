#pragma once

// What ONNX Runtime forgives a file, as far as it can be mended without types. The translations mend the rest.

#include "onnx/reading/file.h"

namespace serrate::onnx {

/// Mends the file, whose functions are attached, and lists what it did in `File::repairs`.
void repair_file(File& file);

}  // namespace serrate::onnx
