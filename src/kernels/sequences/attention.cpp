#include "kernels/sequences/attention.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <type_traits>
#include <utility>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/bfloat16/tile.h"
#include "kernels/computed.h"
#include "kernels/products/panel.h"
#include "kernels/sequences/one_query.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sequences/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/sequences/scores-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// The lengths of one head, and the strides from one token to the next.
struct HeadShape {
  HeadShape(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values)
      : out_stride(out.strides[1]),
        query_stride(queries.strides[1]),
        key_stride(keys.strides[1]),
        value_stride(values.strides[1]),
        key_count(values.shape[1]),
        key_width(queries.shape[3]),
        value_width(values.shape[3]) {}

  int64_t out_stride;
  int64_t query_stride;
  int64_t key_stride;
  int64_t value_stride;
  int64_t key_count;
  int64_t key_width;
  int64_t value_width;
};

/// The two products for a block of queries. `scores` lie as (key, query), in rows of `stride`.
class FloatProducts {
 public:
  static int64_t block() { return panel_kernel().width; }
  static constexpr int64_t query_step = lanes;
  /// A block of queries, its sums if the values are narrow, and the values of one head.
  static int64_t scratch_floats(const HeadShape& shape) {
    return (shape.key_width + lanes) * block() + shape.key_count * round_up(shape.value_width, lanes);
  }

  FloatProducts(const HeadShape& shape, float* scratch)
      : shape_(shape),
        kernel_(panel_kernel()),
        padded_width_(round_up(shape.value_width, lanes)),
        queries_(scratch),
        sums_(queries_ + shape.key_width * block()),
        values_(sums_ + lanes * block()) {}

  /// Returns the scale that the scores will still lack.
  float start(const Head& head, Interval queries, int64_t stride, float scale) {
    if (head.values.wide() != gathered_values_) gather_values(head.values.wide());
    const int64_t width = shape_.key_width;
    for (int64_t k = 0; k < width; ++k) store(splat(0), queries_ + (k + 1) * stride - lanes);
    const float* row = head.queries.wide() + queries.begin * shape_.query_stride;
    for (int64_t query = 0; query < queries.size(); ++query, row += shape_.query_stride) {
      float* column = queries_ + query;
      for (int64_t k = 0; k < width; ++k) column[k * stride] = row[k] * scale;
    }
    return 1;
  }

  void score(float* scores, int64_t stride, const Head& head, int64_t keys) const {
    kernel_.multiply({.rows = keys,
                      .columns = stride,
                      .depth = shape_.key_width,
                      .a = head.keys.wide(),
                      .a_stride = shape_.key_stride,
                      .b = queries_,
                      .b_stride = stride,
                      .out = scores,
                      .out_stride = stride});
  }

  void mix(FloatArray out, int64_t count, const float* weights, int64_t stride, int64_t keys,
           const float* shares) const {
    if (4 * shape_.value_width <= 3 * lanes) return mix_narrow(out.wide(), count, weights, stride, keys, shares);
    for (int64_t column = 0; column < shape_.value_width; column += kernel_.width) {
      kernel_.multiply({.rows = count,
                        .columns = std::min(kernel_.width, shape_.value_width - column),
                        .depth = keys,
                        .a = weights,
                        .a_stride = 1,
                        .a_step = stride,
                        .b = values_ + column,
                        .b_stride = padded_width_,
                        .out = out.wide() + column,
                        .out_stride = shape_.out_stride,
                        .row_scale = shares});
    }
  }

 private:
  /// A value would leave much of a vector idle, so the queries stay along the lanes. The bits are the same.
  void mix_narrow(float* out, int64_t count, const float* weights, int64_t stride, int64_t keys,
                  const float* shares) const {
    kernel_.multiply({.rows = shape_.value_width,
                      .columns = stride,
                      .depth = keys,
                      .a = values_,
                      .a_stride = 1,
                      .a_step = padded_width_,
                      .b = weights,
                      .b_stride = stride,
                      .out = sums_,
                      .out_stride = stride});
    for (int64_t query = 0; query < count; ++query, out += shape_.out_stride) {
      for (int64_t k = 0; k < shape_.value_width; ++k) out[k] = sums_[k * stride + query] * shares[query];
    }
  }

  /// Close together the rows no longer compete for the same few cache sets.
  void gather_values(const float* values) {
    gathered_values_ = values;
    for (int64_t key = 0; key < shape_.key_count; ++key) {
      const float* row = values + key * shape_.value_stride;
      for (int64_t column = 0; column < shape_.value_width; column += lanes) {
        store(load_first(row + column, std::min(lanes, shape_.value_width - column)),
              values_ + key * padded_width_ + column);
      }
    }
  }

  HeadShape shape_;
  const PanelKernel& kernel_;
  int64_t padded_width_;
  float* queries_;
  float* sums_;
  float* values_;
  /// Where `values_` came from.
  const float* gathered_values_ = nullptr;
};

/// The same in bfloat16.
class RoundedProducts {
 public:
  static constexpr int64_t block() { return PairProduct::most_columns; }
  static constexpr int64_t query_step = PairProduct::column_step;
  /// A pair takes the room of a float.
  static int64_t scratch_floats(const HeadShape& shape) {
    const int64_t width_pairs = divide_up(shape.key_width, 2);
    return (block() + 2 * width_pairs) * block() + shape.key_count * width_pairs +
           divide_up(shape.key_count, 2) * (block() + round_up(shape.value_width, query_step));
  }

  RoundedProducts(const HeadShape& shape, float* scratch)
      : shape_(shape),
        kernel_(pair_kernel()),
        even_width_(round_up(shape.key_width, 2)),
        even_keys_(round_up(shape.key_count, 2)),
        sums_(scratch),
        query_rows_(reinterpret_cast<BFloat16*>(sums_ + block() * block())),
        queries_(query_rows_ + even_width_ * block()),
        weights_(queries_ + even_width_ * block()),
        values_(weights_ + even_keys_ * block()),
        keys_(values_ + even_keys_ * round_up(shape.value_width, query_step)) {}

  float start(const Head& head, Interval queries, int64_t stride, float scale) {
    if (std::exchange(rounded_keys_, head.keys.data) != head.keys.data) {
      round_rows(keys_, even_width_, {head.keys, shape_.key_stride, shape_.key_count, shape_.key_width});
    }
    if (std::exchange(rounded_values_, head.values.data) != head.values.data) round_values(head.values);
    const int64_t width = even_width_;
    round_rows(query_rows_, width,
               {head.queries.from(queries.begin * shape_.query_stride), shape_.query_stride, queries.size(),
                shape_.key_width});
    std::fill(query_rows_ + queries.size() * width, query_rows_ + stride * width, BFloat16());
    for (int64_t k = 0; k < width; k += 2) {
      for (int64_t first = 0; first < stride; first += query_step) {
        BFloat16* to = queries_ + k * stride + 2 * first;
        const BFloat16* from = query_rows_ + first * width + k;
        SERRATE_UNROLL for (int64_t query = 0; query < query_step; ++query) {
          std::memcpy(to + 2 * query, from + query * width, 2 * sizeof(BFloat16));
        }
      }
    }
    return scale;
  }

  void score(float* scores, int64_t stride, const Head& /*head*/, int64_t keys) const {
    score(scores, stride, {0, keys});
  }

  void score(float* scores, int64_t stride, Interval keys) const {
    kernel_({.rows = keys.size(),
             .columns = stride,
             .pairs = even_width_ / 2,
             .a = keys_ + keys.begin * even_width_,
             .a_stride = even_width_,
             .b = queries_,
             .sums = scores});
  }

  void mix(FloatArray out, int64_t count, const float* weights, int64_t stride, int64_t keys,
           const float* shares) const {
    round_row_pairs(weights_, stride, {weights, stride, keys, stride});
    mix_pairs(out, count, stride, keys, shares);
  }

  /// For weights that are in `pairs()` already.
  void mix_pairs(FloatArray out, int64_t count, int64_t stride, int64_t keys, const float* shares) const {
    // So many pairs of weights and of values fit the nearest cache beside the sums.
    constexpr int64_t slab = 64;
    const int64_t pairs = divide_up(keys, 2);
    for (int64_t column = 0; column < shape_.value_width; column += block()) {
      const int64_t columns = std::min(block(), shape_.value_width - column);
      const int64_t width = round_up(columns, query_step);
      for (int64_t first = 0; first == 0 || first < pairs; first += slab) {
        kernel_({.rows = count,
                 .columns = width,
                 .pairs = std::min(slab, pairs - first),
                 .a = weights_ + 2 * first * stride,
                 .a_stride = 2,
                 .a_step = 2 * stride,
                 .b = values_ + column * even_keys_ + 2 * first * width,
                 .sums = sums_,
                 .adds = first > 0});
      }
      write_scaled_rows(out.from(column), shape_.out_stride, {sums_, width, count, columns}, shares);
    }
  }

  int32_t* pairs() const { return reinterpret_cast<int32_t*>(weights_); }

 private:
  void round_values(FloatArray values) const {
    for (int64_t column = 0; column < shape_.value_width; column += block()) {
      const int64_t columns = std::min(block(), shape_.value_width - column);
      round_row_pairs(values_ + column * even_keys_, round_up(columns, query_step),
                      {values.from(column), shape_.value_stride, shape_.key_count, columns});
    }
  }

  HeadShape shape_;
  PairKernel kernel_;
  int64_t even_width_;
  int64_t even_keys_;
  float* sums_;
  /// A block of queries, and then its transpose in pairs.
  BFloat16* query_rows_;
  BFloat16* queries_;
  BFloat16* weights_;
  /// Of one head. The values lie in panels.
  BFloat16* values_;
  BFloat16* keys_;
  /// Where those came from.
  const std::byte* rounded_keys_ = nullptr;
  const std::byte* rounded_values_ = nullptr;
};

/// Runs blocks of queries one after another, in one piece of scratch memory.
template <class Products>
class Worker {
 public:
  /// A row of shares, the scores of a block against all keys, and what the products need.
  static int64_t scratch_bytes(const HeadShape& shape) {
    return checked_multiply((1 + shape.key_count) * Products::block() + Products::scratch_floats(shape), sizeof(float));
  }

  Worker(const HeadShape& shape, const AttentionOptions& options, std::byte* scratch)
      : shape_(shape),
        options_(options),
        shares_(reinterpret_cast<float*>(scratch)),
        scores_(shares_ + Products::block()),
        products_(shape, scores_ + shape.key_count * Products::block()) {}

  /// For at most a block of queries.
  void run(const Head& head, Interval queries) {
    const int64_t stride = round_up(queries.size(), Products::query_step);
    const float scale = products_.start(head, queries, stride, options_.scale);
    int64_t keys = keys_in_reach(options_, head, queries.begin, queries.size(), shape_.key_count);
    const FloatArray out = head.out.from(queries.begin * shape_.out_stride);
    if constexpr (std::is_same_v<Products, RoundedProducts>) {
      if (options_.roundings.empty() && find_paired_weights(head, queries, scale, keys)) {
        return products_.mix_pairs(out, queries.size(), stride, keys, shares_);
      }
    }
    if (!find_weights(head, queries, scale, keys)) find_weights(head, queries, scale, keys = shape_.key_count);
    products_.mix(out, queries.size(), scores_, stride, keys, shares_);
  }

 private:
  /// Goes from the scores to bfloat16 in one pass. It gives up on NaN, and on a query from which all keys are hidden.
  bool find_paired_weights(const Head& head, Interval queries, float scale, int64_t keys) const {
    const int64_t count = queries.size();
    const int64_t stride = round_up(count, Products::query_step);
    std::array<float, Products::block()> most;
    most.fill(-infinity);
    const bool edits = !options_.edits.empty();
    for (int64_t first = 0; first < keys; first += ScoreBlock::run) {
      const ScoreBlock run{scores_ + first * stride, stride, std::min(ScoreBlock::run, keys - first), count};
      products_.score(run.scores, stride, {first, first + run.keys});
      if (!edits) scale_scores(most.data(), run, scale);
    }
    for (int64_t query = 0; query < count; query += lanes) {
      const Column column{scores_ + query, stride, keys, queries.begin + query, std::min(lanes, count - query)};
      if (edits) store(edit_scores(options_, scale, head, column), &most[query]);
      if (!are_ordinary(load(&most[query]), column)) return false;
      store(splat(0), shares_ + query);
    }
    weigh_in_pairs(products_.pairs(), shares_, {scores_, stride, keys, count}, most.data());
    for (int64_t query = 0; query < count; query += lanes) {
      const Floats totals = first_or(load(shares_ + query), std::min(lanes, count - query), splat(1));
      if (!hn::AllFalse(FloatTag(), hn::IsNaN(totals))) return false;
      store(hn::Div(splat(1), totals), shares_ + query);
    }
    return true;
  }

  static bool are_ordinary(Floats most, const Column& column) {
    return hn::AllTrue(FloatTag(), hn::Gt(first_or(most, column.queries, splat(0)), splat(ordinary)));
  }

  /// Gives up if the keys that are left out could matter.
  bool find_weights(const Head& head, Interval queries, float scale, int64_t keys) const {
    const int64_t count = queries.size();
    const int64_t stride = round_up(count, Products::query_step);
    products_.score(scores_, stride, head, keys);
    for (int64_t query = 0; query < count; query += lanes) {
      const Column column{scores_ + query, stride, keys, queries.begin + query, std::min(lanes, count - query)};
      const Floats most = edit_scores(options_, scale, head, column);
      if (keys < shape_.key_count && !are_ordinary(most, column)) return false;
      Floats shares = weigh(options_.guard, most, column);
      for (const Rounding& rounding : options_.roundings) {
        round_scores(rounding, shares, column);
        shares = splat(1);
      }
      store(shares, shares_ + query);
    }
    return true;
  }

  const HeadShape& shape_;
  const AttentionOptions& options_;
  float* shares_;
  float* scores_;
  Products products_;
};

/// Each head is cut into `shares` items. These take its blocks of queries in turn, which evens out the work under a
/// causal mask.
template <class Products>
void attend_with(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
                 const AttentionOptions& options) {
  constexpr int64_t scores_per_thread = 1 << 10;
  const HeadShape shape(out, queries, keys, values);
  const int64_t scores = checked_multiply(queries.shape[1], keys.shape[1]);
  const int64_t heads = out.shape[2];
  const int64_t block = Products::block();
  const int64_t threads = available_threads();
  const int64_t shares = std::min(threads / std::gcd(out.shape[0] * heads, threads), divide_up(out.shape[1], block));
  const int64_t size = Worker<Products>::scratch_bytes(shape);
  const Bytes first_scratch = options.scratch(size);
  const auto run_items = [&](int64_t begin, int64_t end) HWY_ATTR {
    const Bytes scratch = begin == 0 ? first_scratch : allocate(size);
    Worker<Products> worker(shape, options, scratch.get());
    for (int64_t item = begin; item < end; ++item) {
      const int64_t batch = item / shares / heads;
      const int64_t index = item / shares % heads;
      const auto start = [&](const Strided& x) {
        return FloatArray(x).from(batch * x.strides[0] + index / (heads / x.shape[2]) * x.strides[2]);
      };
      const Head head{batch, index, start(queries), start(keys), start(values), start(out)};
      for (int64_t first = item % shares * block; first < out.shape[1]; first += shares * block) {
        worker.run(head, {first, std::min(first + block, out.shape[1])});
      }
    }
  };
  parallel_for(out.shape[0] * heads * shares, scores_per_thread / (scores + 1), run_items);
}

}  // namespace

void attend(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
            const AttentionOptions& options) {
  (options.rounds_factors ? attend_with<RoundedProducts> : attend_with<FloatProducts>)(out, queries, keys, values,
                                                                                       options);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(attend);

void attention(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
               const AttentionOptions& options) {
  if (element_count(out.shape) == 0) return;
  if (keys.shape[1] > INT32_MAX) fail(ErrorKind::value, "expected at most {} keys, got {}", INT32_MAX, keys.shape[1]);
  // For one query, rounding the keys and the values would take longer than multiplying them as they are.
  if (has_one_query(queries, values) && !options.is_quantized() && keys.dtype == DType::float32 &&
      values.dtype == DType::float32) {
    const Converted results = Converted::output(out, DType::float32);
    attend_one_query(results.block(), Converted::input(queries, DType::float32).block(), keys, values, options);
    return results.store();
  }
  HWY_DYNAMIC_DISPATCH(attend)(out, queries, keys, values, options);
}

}  // namespace serrate::kernels
#endif
