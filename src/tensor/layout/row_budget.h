#pragma once

#include "tensor/layout/structure.h"

namespace serrate::tensor {

/// Guards against files that claim a huge number of empty rows. Those take no room in the file, but a table over them
/// would take all memory. A reader earns budget for each number that it really reads, and spends it on tables.
class RowBudget {
 public:
  /// For elements, lengths or values that the source holds.
  void earn(int64_t numbers);

  /// Each of these throws an `ErrorKind::value` if too little is left. The first pays for a table over these axes, and
  /// the second for those that `contiguous_layout` makes.
  void spend(const Structure& structure, AxisSet closed);
  void spend_on_offsets(const Structure& structure);

 private:
  class Counter;
  static constexpr int64_t free_rows = int64_t{1} << 20;
  static constexpr int64_t rows_per_number = 64;

  void pay(int64_t rows, const Structure& structure);

  int64_t left_ = free_rows;
};

}  // namespace serrate::tensor
