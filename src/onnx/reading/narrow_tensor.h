#pragma once

// A file's tensors of narrow types stay packed. Each is a uint8 constant that knows what its bytes stand for, so that
// it can go wherever other constants do.

#include <string_view>

#include "base/function_ref.h"
#include "base/narrow_types.h"
#include "ops/type.h"

namespace serrate::onnx {

/// The deleter of such a constant's data. A matrix is stored in lines that each start on a byte: its rows, or its
/// columns. Any other tensor is one line.
struct NarrowTensor {
  void operator()(std::byte* /*data*/) noexcept { owner = nullptr; }

  Bytes owner;
  const NarrowType* type;
  Dims shape;
  bool has_columns_as_lines;

  /// Null for a constant of another kind.
  static const NarrowTensor* of(const ops::Constant& constant) { return std::get_deleter<NarrowTensor>(constant.data); }

  CodeMatrix lines() const;
  /// A matrix by rows. Any other tensor as one row.
  CodeMatrix rows() const { return has_columns_as_lines ? lines().transposed() : lines(); }
  /// As ONNX stores it.
  ops::Constant raw() const;
};

/// The bytes of so many codes. Throws if that overflows.
int64_t packed_size(const Dims& shape, int bits);

/// `raw` has a code every `step` bits, and throws unless it has the size for that. `done_with` is told of each part of
/// it that has been copied.
ops::Constant read_narrow(NarrowTensor tensor, std::string_view raw, int step,
                          FunctionRef<void(std::string_view)> done_with);

}  // namespace serrate::onnx
