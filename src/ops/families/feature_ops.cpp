// The tables and trees of classical machine learning. Their attributes are ONNX's.

#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "base/types.h"
#include "kernels/copy.h"
#include "kernels/indexing/features.h"
#include "ops/operator.h"

namespace serrate::ops {
namespace {

using kernels::Forest;

/// Gives the place of each element among the keys, or -1.
class FindKeys : public Operator {
 public:
  explicit FindKeys(const Attributes& attributes)
      : dtype_(attributes.get<Constant>("keys").dtype), table_(attributes.get<Constant>("keys").block()) {}

  Types infer(const Inference& in) const override {
    if (in[0].dtype != dtype_)
      fail(ErrorKind::type, "the keys are {}, got {}", traits(dtype_).short_name, in[0].text());
    return {{DType::int64, in[0].shape}};
  }
  void evaluate(const Call& call) const override { table_.find(call.out(), call[0]); }
  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(out.rank(), in, out);
  }

 private:
  DType dtype_;
  kernels::KeyTable table_;
};

/// Turns the last axis of its input into one of a fixed length.
class Featurizer : public Operator {
 public:
  std::vector<Rows> rows(const Inference& in, const Type& out) const override {
    return rows_before(out.rank() - 1, in, out);
  }

  double cost(const Inference& in, const Types& out) const override { return quadratic_cost(in, out); }

 protected:
  static Strided as_matrix(const Strided& block) {
    const int64_t rows = block.shape.size() == 1 ? 1 : block.shape[0];
    return contiguous(block.data, block.dtype, Dims{rows, block.shape.back()});
  }
};

/// Takes int64 tokens.
class CountGrams : public Featurizer {
 public:
  explicit CountGrams(const Attributes& attributes)
      : grams_{.shortest = attributes.get<int64_t>("min_gram_length"),
               .longest = attributes.get<int64_t>("max_gram_length"),
               .most_skipped = attributes.get<int64_t>("max_skip_count")} {
    if (grams_.shortest < 1 || grams_.longest < grams_.shortest || grams_.most_skipped < 0) {
      fail(ErrorKind::value, "cannot count grams of {} to {} tokens that skip {}", grams_.shortest, grams_.longest,
           grams_.most_skipped);
    }
    const auto& pool = attributes.get<Dims>("pool_int64s");
    const auto& columns = attributes.get<Dims>("ngram_indexes");
    Dims edges = attributes.get<Dims>("ngram_counts");
    edges.push_back(std::ssize(pool));
    if (edges[0] < 0 || !std::is_sorted(edges.begin(), edges.end())) {
      fail(ErrorKind::value, "expected ngram_counts that rise within the pool of {}", pool.size());
    }
    size_t next = 0;
    for (int64_t length = 1; length < std::ssize(edges); ++length) {
      for (int64_t start = edges[length - 1]; start < edges[length]; start += length, ++next) {
        if (start + length > edges[length] || next == columns.size()) {
          fail(ErrorKind::value, "the pool is not whole grams, each with an entry in ngram_indexes");
        }
        grams_.columns[{pool.begin() + start, pool.begin() + start + length}] = columns[next];
      }
    }
    // The importer lays out a weight for each place.
    const int64_t places = 64 * std::ssize(columns) + 4096;
    for (const int64_t column : columns) {
      if (column < 0 || column >= places)
        fail(ErrorKind::value, "expected ngram_indexes from 0 to {}, got {}", places - 1, column);
      width_ = std::max(width_, column + 1);
    }
  }

  Types infer(const Inference& in) const override {
    in.expect_integers(0);
    in.expect_rank(0, 1, 2);
    Type out{DType::float32, in[0].shape};
    out.shape.back() = width_;
    return {out};
  }
  void evaluate(const Call& call) const override { grams_.count(as_matrix(call.out()), as_matrix(call[0])); }

 private:
  kernels::Grams grams_;
  int64_t width_ = 0;
};

std::vector<double> numbers_of(const Attributes& attributes, std::string_view name) {
  const auto& constant = attributes.get<Constant>(name);
  std::vector<double> numbers(element_count(constant.shape));
  kernels::copy(contiguous(numbers.data(), DType::float64, constant.shape), constant.block());
  return numbers;
}

Dims column_of(const Attributes& attributes, std::string_view name, size_t count) {
  const auto& column = attributes.get<Dims>(name);
  if (column.size() != count) fail(ErrorKind::value, "expected {} entries in {}, got {}", count, name, column.size());
  return column;
}

std::vector<Forest::Split> read_splits(const Attributes& attributes) {
  const std::vector<double> thresholds = numbers_of(attributes, "nodes_splits");
  const size_t count = thresholds.size();
  const std::vector<double> tests = numbers_of(attributes, "nodes_modes");
  if (tests.size() != count) fail(ErrorKind::value, "expected {} entries in nodes_modes, got {}", count, tests.size());
  const auto column = [&](std::string_view name) { return column_of(attributes, name, count); };
  const Dims features = column("nodes_featureids");
  const Dims passed = column("nodes_truenodeids");
  const Dims passed_leaves = column("nodes_trueleafs");
  const Dims failed = column("nodes_falsenodeids");
  const Dims failed_leaves = column("nodes_falseleafs");
  constexpr std::string_view missing = "nodes_missing_value_tracks_true";
  const Dims nan_passes = attributes.has(missing) ? column(missing) : Dims(count);
  const std::vector<double> members =
      attributes.has("membership_values") ? numbers_of(attributes, "membership_values") : std::vector<double>();

  std::vector<Forest::Split> splits;
  size_t next = 0;
  for (size_t k = 0; k < count; ++k) {
    if (!(tests[k] >= 0 && tests[k] <= 6)) fail(ErrorKind::value, "expected a mode from 0 to 6, got {}", tests[k]);
    const auto test = static_cast<Forest::Test>(static_cast<int>(tests[k]));
    splits.push_back({features[k],
                      test,
                      thresholds[k],
                      {},
                      nan_passes[k] != 0,
                      {passed[k], passed_leaves[k] != 0},
                      {failed[k], failed_leaves[k] != 0}});
    if (test != Forest::Test::member) continue;
    if (next >= members.size()) fail(ErrorKind::value, "membership_values has no set for node {}", k);
    for (; next < members.size() && !std::isnan(members[next]); ++next) splits.back().members.push_back(members[next]);
    ++next;
  }
  return splits;
}

/// Takes and gives float64.
class TreeEnsemble : public Featurizer {
 public:
  explicit TreeEnsemble(const Attributes& attributes) {
    const auto& roots = attributes.get<Dims>("tree_roots");
    forest_.roots.assign(roots.begin(), roots.end());
    forest_.splits = read_splits(attributes);
    const std::vector<double> weights = numbers_of(attributes, "leaf_weights");
    const Dims targets = column_of(attributes, "leaf_targetids", weights.size());
    for (size_t k = 0; k < weights.size(); ++k) forest_.leaves.push_back({targets[k], weights[k]});
    forest_.targets = attributes.get<int64_t>("n_targets");
    if (forest_.targets < 0) fail(ErrorKind::value, "cannot have {} targets", forest_.targets);
    const int64_t aggregate = attributes.integer("aggregate_function", 1);
    if (aggregate < 0 || aggregate > 3) fail(ErrorKind::value, "expected an aggregate from 0 to 3, got {}", aggregate);
    forest_.aggregate = static_cast<Forest::Aggregate>(aggregate);
    features_ = forest_.check();
  }

  Types infer(const Inference& in) const override {
    in.expect_rank(0, 2, 2);
    if (provably_less(in[0].shape[1], features_)) {
      fail(ErrorKind::value, "the trees read {} features, got {}", features_, in[0].shape[1].text());
    }
    return {{DType::float64, {in[0].shape[0], forest_.targets}}};
  }
  void evaluate(const Call& call) const override { forest_.predict(call.out(), call[0]); }

 private:
  Forest forest_;
  int64_t features_;
};

}  // namespace

Family feature_operators() {
  return {
      {"count_grams", 1, 1, create<CountGrams>},
      {"find_keys", 1, 1, create<FindKeys>},
      {"tree_ensemble", 1, 1, create<TreeEnsemble>},
  };
}

}  // namespace serrate::ops
