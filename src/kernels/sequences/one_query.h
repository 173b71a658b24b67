#pragma once

#include "kernels/sequences/attention.h"

namespace serrate::kernels {

/// Whether `attend_one_query` takes these operands: there is one query for each head, as when a language model makes
/// its next token.
bool has_one_query(const Strided& queries, const Strided& values);

/// `attention` for that case. It reads the keys and the values where they lie, and once for each head.
void attend_one_query(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
                      const AttentionOptions& options);

}  // namespace serrate::kernels
