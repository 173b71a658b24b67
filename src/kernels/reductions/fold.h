#pragma once

// The inner loops of reductions. They accumulate in 64 bits, whatever the elements are.

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/convert.h"
#include "kernels/reductions/reduce.h"

namespace serrate::kernels {

/// The most elements that one call of a `Folder` takes.
constexpr int64_t fold_width = 2048;

/// Folds elements of one type into totals of type `Total`: double, int64_t or uint64_t.
template <class Total>
class Folder {
 public:
  Folder(Reduction reduction, DType out, DType in);

  Total identity() const { return identity_; }
  /// The total of a run.
  Total along(const std::byte* in, int64_t step, int64_t count) const {
    if (step == 1 && direct_.along != nullptr) return direct_.along(in, count, identity_);
    return along_converted(in, step, count);
  }
  /// Folds each element of a run into a total of its own, and so for `runs` runs that start `jump` bytes apart.
  void across(Total* totals, const std::byte* in, int64_t step, int64_t count, int64_t runs, int64_t jump) const;
  void merge(Total* totals, const Total* others, int64_t count) const {
    wide_.across(totals, reinterpret_cast<const std::byte*>(others), count, 1, 0);
  }
  /// Writes the results of totals that each stand for `folded` elements.
  void finish(std::byte* out, int64_t step, Total* totals, int64_t count, int64_t folded) const;

  struct Loops {
    Total (*along)(const std::byte* in, int64_t count, Total identity) = nullptr;
    void (*across)(Total* totals, const std::byte* in, int64_t count, int64_t runs, int64_t jump) = nullptr;
  };

 private:
  Total along_converted(const std::byte* in, int64_t step, int64_t count) const;

  Reduction reduction_;
  Total identity_;
  Converter widen_;
  Converter narrow_;
  Loops wide_;
  /// Loops that read the input as it is, for the types that have them.
  Loops direct_;
};

extern template class Folder<double>;
extern template class Folder<int64_t>;
extern template class Folder<uint64_t>;

}  // namespace serrate::kernels
