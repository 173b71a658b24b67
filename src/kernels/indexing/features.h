#pragma once

// The tables and trees of classical machine learning. All blocks are row-major.

#include <map>
#include <unordered_map>
#include <vector>

#include "base/strided.h"

namespace serrate::kernels {

/// Finds elements in a list of keys. NaN matches NaN, and of equal keys the last counts.
class KeyTable {
 public:
  explicit KeyTable(const Strided& keys);
  /// Writes the int64 place of each element, which has the keys' type, or -1 where it has none.
  void find(const Strided& out, const Strided& x) const;

 private:
  std::unordered_map<uint64_t, int64_t> places_;
};

struct Grams {
  /// The column that counts each gram.
  std::map<std::vector<int64_t>, int64_t> columns;
  int64_t shortest = 1;
  int64_t longest = 1;
  /// A gram may leave out up to this many tokens between each two of its own, the same number each time.
  int64_t most_skipped = 0;

  /// Counts the grams in each row of int64 (rows, tokens) into float32 (rows, columns).
  void count(const Strided& out, const Strided& tokens) const;
};

struct Forest {
  enum class Test { at_most, less, at_least, greater, equal, unequal, member };
  enum class Aggregate { mean, sum, min, max };

  struct Branch {
    /// A place in `leaves` or in `splits`.
    int64_t next;
    bool is_leaf;
  };
  struct Split {
    int64_t feature;
    Test test;
    double threshold;
    std::vector<double> members;
    bool nan_passes;
    Branch passed;
    Branch failed;
  };
  struct Leaf {
    int64_t target;
    double weight;
  };

  std::vector<int64_t> roots;
  std::vector<Split> splits;
  std::vector<Leaf> leaves;
  int64_t targets = 0;
  Aggregate aggregate = Aggregate::sum;

  /// Throws unless every place is in range. Gives how many features the splits need.
  int64_t check() const;
  /// From float64 (rows, features) to float64 (rows, targets). Throws if a way through a tree has no end.
  void predict(const Strided& out, const Strided& x) const;
};

}  // namespace serrate::kernels
