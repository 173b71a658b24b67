#include "kernels/indexing/features.h"

#include <algorithm>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/reductions/order.h"

namespace serrate::kernels {
namespace {

void for_each_rank(const Strided& x, FunctionRef<void(int64_t, uint64_t)> body) {
  dispatch(x.dtype, [&]<class T>() {
    for (int64_t k = 0, count = element_count(x.shape); k < count; ++k) body(k, rank_of(value_of(x.as<T>()[k])));
  });
}

bool passes(const Forest::Split& split, double value) {
  using enum Forest::Test;
  if (std::isnan(value)) return split.nan_passes;
  switch (split.test) {
    case at_most: return value <= split.threshold;
    case less: return value < split.threshold;
    case at_least: return value >= split.threshold;
    case greater: return value > split.threshold;
    case equal: return value == split.threshold;
    case unequal: return value != split.threshold;
    case member: break;
  }
  return std::find(split.members.begin(), split.members.end(), value) != split.members.end();
}

const Forest::Leaf& descend(const Forest& forest, int64_t root, const double* features) {
  Forest::Branch branch{root, false};
  for (size_t depth = 0; !branch.is_leaf; ++depth) {
    if (depth == forest.splits.size()) fail(ErrorKind::value, "the tree from node {} has a cycle", root);
    const Forest::Split& split = forest.splits[branch.next];
    branch = passes(split, features[split.feature]) ? split.passed : split.failed;
  }
  return forest.leaves[branch.next];
}

void check_place(int64_t place, int64_t count, std::string_view what) {
  if (place < 0 || place >= count) fail(ErrorKind::index, "{} {} is out of range, as there are {}", what, place, count);
}

}  // namespace

KeyTable::KeyTable(const Strided& keys) {
  for_each_rank(keys, [&](int64_t place, uint64_t rank) { places_[rank] = place; });
}

void KeyTable::find(const Strided& out, const Strided& x) const {
  for_each_rank(x, [&](int64_t k, uint64_t rank) {
    const auto found = places_.find(rank);
    out.as<int64_t>()[k] = found == places_.end() ? -1 : found->second;
  });
}

void Grams::count(const Strided& out, const Strided& tokens) const {
  const int64_t length = tokens.shape[1];
  std::fill_n(out.as<float>(), element_count(out.shape), 0.0F);
  std::vector<int64_t> gram;
  for (int64_t row = 0; row < tokens.shape[0] && length > 0; ++row) {
    for (int64_t step = 1; step <= std::min(most_skipped, length) + 1; ++step) {
      for (int64_t start = 0; start < length; ++start) {
        gram.clear();
        for (int64_t next = start; next < length && std::ssize(gram) < longest; next += step) {
          gram.push_back(tokens.as<int64_t>()[row * length + next]);
          // A single token is the same whatever is skipped, and counts once.
          if (std::ssize(gram) < shortest || (gram.size() == 1 && step > 1)) continue;
          const auto found = columns.find(gram);
          if (found != columns.end()) ++out.as<float>()[row * out.shape[1] + found->second];
        }
      }
    }
  }
}

int64_t Forest::check() const {
  int64_t features = 0;
  for (const int64_t root : roots) check_place(root, std::ssize(splits), "root");
  for (const Leaf& leaf : leaves) check_place(leaf.target, targets, "target");
  for (const Split& split : splits) {
    check_place(split.feature, INT64_MAX, "feature");
    features = std::max(features, split.feature + 1);
    for (const Branch& branch : {split.passed, split.failed}) {
      check_place(branch.next, branch.is_leaf ? std::ssize(leaves) : std::ssize(splits),
                  branch.is_leaf ? "leaf" : "node");
    }
  }
  return features;
}

void Forest::predict(const Strided& out, const Strided& x) const {
  const bool adds = aggregate == Aggregate::sum || aggregate == Aggregate::mean;
  const double share = aggregate == Aggregate::mean ? static_cast<double>(roots.size()) : 1;
  parallel_for(x.shape[0], 1024 / (std::ssize(roots) + 1), [&](int64_t begin, int64_t end) {
    std::vector<bool> reached;
    for (int64_t row = begin; row < end; ++row) {
      double* scores = out.as<double>() + row * targets;
      std::fill_n(scores, targets, 0);
      reached.assign(targets, false);
      for (const int64_t root : roots) {
        const auto [target, weight] = descend(*this, root, x.as<double>() + row * x.shape[1]);
        if (adds) {
          scores[target] += weight / share;
        } else if (!reached[target] || (aggregate == Aggregate::min) == (weight < scores[target])) {
          scores[target] = weight;
          reached[target] = true;
        }
      }
    }
  });
}

}  // namespace serrate::kernels
