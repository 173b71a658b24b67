#pragma once

// The inner loops of reductions that have vector code. They accumulate in 64 bits.

#include "kernels/reductions/reduce.h"

namespace serrate::kernels {

template <class Total>
using Along = Total (*)(const std::byte* in, int64_t count, Total identity);

/// As `Folder<double>::Loops`. Each is null where only the plain loop exists.
struct VectorFolds {
  Along<double> along = nullptr;
  void (*across)(double* totals, const std::byte* in, int64_t count, int64_t runs, int64_t jump) = nullptr;
};

VectorFolds vector_folds(Reduction reduction, DType in);
Along<int64_t> signed_fold(Reduction reduction, DType in);
Along<uint64_t> unsigned_fold(Reduction reduction, DType in);

/// Gives the position of the first extreme or NaN in a line without gaps, or -1 in an empty one.
using Search = int64_t (*)(const std::byte* in, int64_t count);
/// Null for the rarer types.
Search vector_search(DType dtype, bool largest);

/// Sums or averages float32 rows without gaps from `begin` on, and returns the first that is too long for it, or `end`.
int64_t sum_rows(const Blocks& out, const Blocks& in, int64_t begin, int64_t end, bool averages);

}  // namespace serrate::kernels
