#pragma once

// Tensors as Arrow tables, through the C data interface. docs/arrow.md has the columns.

#include <cstdint>
#include <string>

#include "serrate/tensor.h"

// The interface is these three layouts, which Arrow's specification asks each library to declare for itself.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};
}
// NOLINTEND(readability-identifier-naming)

namespace serrate::io {

/// A row for each sample. The stream shares the values where they are contiguous, and the caller releases it.
ArrowArrayStream to_arrow(const Tensor& x);

/// The values are in the column of that name, or in the only one. The caller still has to release the stream or
/// the schema. The tensor takes over `array`.
Tensor from_arrow(ArrowArrayStream& stream, const std::string& column);
Tensor from_arrow(const ArrowSchema& schema, ArrowArray& array, const std::string& column);

}  // namespace serrate::io
