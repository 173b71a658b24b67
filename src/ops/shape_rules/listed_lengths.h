#pragma once

#include "base/fail.h"
#include "ops/inference.h"

namespace serrate::ops {

/// A list of lengths that an input holds, none of which may be negative.
inline Lengths listed_lengths(const Inference& in, size_t index) {
  const size_t count = in.list_size(index);
  const std::optional<Lengths> lengths = in[index].integers();
  if (!lengths) return in.unknown_shape(count);
  for (const Expr& length : *lengths) {
    if (length.known().value_or(0) < 0) fail(ErrorKind::value, "expected lengths, got {}", lengths_text(*lengths));
  }
  return *lengths;
}

}  // namespace serrate::ops
