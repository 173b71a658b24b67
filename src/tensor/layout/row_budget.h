#pragma once

#include "tensor/layout/structure.h"

namespace serrate::tensor {

/// Empty rows take no room, so a few bytes from outside can describe any number of them, and a table over them would
/// take all memory. This keeps the rows that get tables in proportion to the numbers that really came.
class RowBudget {
 public:
  /// For elements, lengths or values that the source holds.
  void earn(int64_t numbers);

  /// Each of these throws an `ErrorKind::value` if too little is left. The first pays for a table over these axes, and
  /// the second for those that `packed` makes.
  void spend(const Structure& structure, AxisSet closed);
  void spend_on_packing(const Structure& structure);

 private:
  class Counter;
  static constexpr int64_t free_rows = int64_t{1} << 20;
  static constexpr int64_t rows_per_number = 64;

  void pay(int64_t rows, const Structure& structure);

  int64_t left_ = free_rows;
};

}  // namespace serrate::tensor
