#pragma once

#include <string>
#include <string_view>

#include "base/dims.h"
#include "serrate/dtype.h"

namespace serrate::io {

/// The Python dictionary at the start of an .npy file: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
struct NpyHeader {
  DType dtype = DType::float32;
  /// The byte order is not this machine's.
  bool swapped = false;
  bool fortran_order = false;
  Dims shape;
};

/// Throws an `ErrorKind::value` if the text is malformed, or describes elements that a tensor cannot hold.
NpyHeader parse_npy_header(std::string_view text);

/// The dictionary for row-major elements in this machine's byte order.
std::string format_npy_header(DType dtype, const Dims& shape);

}  // namespace serrate::io
