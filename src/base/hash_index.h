#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/function_ref.h"

namespace serrate {

/// Finds items by their hashes. The caller keeps the items, and this keeps their numbers in one flat array.
///
/// A `std::unordered_map` allocates each entry by itself and frees them in no order. For a large graph that scatters
/// everything that is allocated afterwards, and each later pass then waits for memory.
class HashIndex {
 public:
  /// The number of an item with this hash for which `matches` holds.
  std::optional<int> find(size_t hash, FunctionRef<bool(int)> matches) const;
  void insert(size_t hash, int number);

 private:
  struct Bucket {
    /// 0 if it is empty.
    uint32_t hash = 0;
    int number = 0;
  };

  void place(Bucket bucket);

  /// A power of two, and at most half full.
  std::vector<Bucket> buckets_;
  size_t count_ = 0;
};

}  // namespace serrate
