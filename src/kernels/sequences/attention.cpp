// Scores are kept with the queries along the vector lanes. The softmax then needs no sums across lanes, which would
// cost more than the exponentials on sentences of a few dozen tokens.

#include "kernels/sequences/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/products/panel.h"
#include "kernels/sequences/one_query.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sequences/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();
/// A score that is filled or lowered with `vanishing` or less has no weight beside one above `ordinary`.
constexpr float vanishing = -1e30F;
constexpr float ordinary = -1e20F;

/// One head of one batch entry.
struct Head {
  int64_t batch;
  int64_t index;
  const float* queries;
  const float* keys;
  const float* values;
  float* out;
};

/// The scores of the first keys against one vector of queries.
struct Column {
  float* scores;
  int64_t stride;
  int64_t keys;
  int64_t first_query;
  int64_t queries;
};

/// The part of a mask that belongs to one head, from one query on.
template <class T>
struct MaskPart {
  MaskPart(const Strided& mask, const Head& head, int64_t query) {
    if (mask.data == nullptr) return;
    const auto stride = [&](int axis) { return mask.shape[axis] == 1 ? 0 : mask.strides[axis]; };
    start = mask.as<T>() + head.batch * stride(0) + head.index * stride(1) + query * stride(3);
    key_step = stride(2);
    query_step = stride(3);
  }

  const T* start = nullptr;
  int64_t key_step = 0;
  int64_t query_step = 0;
};

HWY_INLINE auto is_set(const uint8_t* flags, int64_t count) {
  std::array<uint8_t, lanes> padded{};
  if (count < lanes) flags = static_cast<const uint8_t*>(std::memcpy(padded.data(), flags, count));
  const auto wide = hn::PromoteTo(IntegerTag(), hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), flags));
  return hn::RebindMask(FloatTag(), hn::Gt(wide, hn::Zero(IntegerTag())));
}

/// Replaces each score by `change(score, key)`, and returns the largest for each query.
template <class Change>
HWY_INLINE Floats revise(const Column& column, const Change& change) {
  Floats most = splat(-infinity);
  float* scores = column.scores;
  const int64_t stride = column.stride;
  for (int64_t key = 0, keys = column.keys; key < keys; ++key, scores += stride) {
    const Floats score = change(load(scores), key);
    store(score, scores);
    most = hn::Max(most, score);
  }
  return most;
}

Floats add_mask(const ScoreEdit& edit, const Head& head, const Column& column) {
  const MaskPart<float> mask(edit.mask, head, column.first_query);
  const float* bias = mask.start;
  const int64_t step = mask.key_step;
  const int64_t count = column.queries;
  if (mask.query_step == 0) {
    return revise(column, [=](Floats x, int64_t key) HWY_ATTR { return hn::Add(x, splat(bias[key * step])); });
  }
  return revise(column,
                [=](Floats x, int64_t key) HWY_ATTR { return hn::Add(x, load_first(bias + key * step, count)); });
}

Floats hide(const ScoreEdit& edit, const Head& head, const Column& column) {
  const MaskPart<int64_t> given(edit.ends, head, column.first_query);
  std::array<int32_t, lanes> ends{};
  int64_t open = column.keys;
  for (int64_t query = 0; query < column.queries; ++query) {
    const int64_t end = given.start != nullptr ? given.start[query * given.query_step] : column.keys;
    ends[query] = static_cast<int32_t>(std::clamp<int64_t>(end, 0, column.keys));
    open = std::min<int64_t>(open, ends[query]);
  }
  const MaskPart<uint8_t> flags(edit.mask, head, column.first_query);
  const int64_t count = column.queries;
  const bool fills = edit.kind == ScoreEdit::Kind::fill;
  const float value = edit.value;
  return revise(column, [=, &ends](Floats x, int64_t key) HWY_ATTR {
    const Floats hidden = fills ? splat(value) : hn::Add(x, splat(value));
    if (flags.query_step != 0) {
      x = hn::IfThenElse(is_set(flags.start + key * flags.key_step, count), x, hidden);
    } else if (flags.start != nullptr && flags.start[key * flags.key_step] == 0) {
      return hidden;
    }
    if (key < open) return x;
    const auto is_before =
        hn::Lt(hn::Set(IntegerTag(), static_cast<int32_t>(key)), hn::LoadU(IntegerTag(), ends.data()));
    return hn::IfThenElse(hn::RebindMask(FloatTag(), is_before), x, hidden);
  });
}

/// Makes all the edits, and returns the largest score of each query.
Floats edit_scores(const AttentionOptions& options, const Head& head, const Column& column) {
  Floats most = options.edits.empty() ? revise(column, [](Floats x, int64_t) HWY_ATTR { return x; }) : splat(0);
  for (const ScoreEdit& edit : options.edits) {
    if (edit.kind == ScoreEdit::Kind::cap) {
      const float cap = edit.value;
      most = revise(column,
                    [cap](Floats x, int64_t) HWY_ATTR { return hn::Mul(tanh(hn::Div(x, splat(cap))), splat(cap)); });
    } else {
      most = edit.kind == ScoreEdit::Kind::add ? add_mask(edit, head, column) : hide(edit, head, column);
    }
  }
  return most;
}

/// Turns scores into weights that still lack their division, and returns what to multiply by.
Floats weigh(Guard guard, Floats most, const Column& column) {
  if (guard != Guard::none) most = hn::IfThenZeroElse(hn::Eq(most, splat(-infinity)), most);
  Floats total = splat(0);
  float* scores = column.scores;
  const int64_t stride = column.stride;
  for (int64_t key = column.keys; key > 0; --key, scores += stride) {
    const Floats weight = exp_of_negative(hn::Sub(load(scores), most));
    store(weight, scores);
    total = hn::Add(total, weight);
  }
  if (const auto is_nan = hn::IsNaN(total); guard == Guard::any_nan && !hn::AllFalse(FloatTag(), is_nan)) {
    revise(column, [&](Floats x, int64_t) HWY_ATTR { return hn::IfThenZeroElse(is_nan, x); });
    total = hn::IfThenZeroElse(is_nan, total);
  }
  return hn::Div(splat(1), hn::IfThenElse(hn::Eq(total, splat(0)), splat(1), total));
}

/// How many of the keys can have any weight for these queries, provided that each has an ordinary score among them.
int64_t keys_in_reach(const AttentionOptions& options, const Head& head, int64_t first, int64_t count, int64_t keys) {
  int64_t reach = keys;
  for (const ScoreEdit& edit : options.edits) {
    const bool raises =
        edit.kind == ScoreEdit::Kind::cap || (edit.kind == ScoreEdit::Kind::fill && edit.value > vanishing);
    if (raises) reach = keys;
    if (raises || edit.ends.data == nullptr || !(edit.value <= vanishing)) continue;
    const MaskPart<int64_t> ends(edit.ends, head, first);
    int64_t furthest = 0;
    for (int64_t query = 0; query < count; ++query) furthest = std::max(furthest, ends.start[query * ends.query_step]);
    reach = std::min(reach, furthest);
  }
  return reach;
}

/// Runs blocks of queries one after another, in one piece of scratch memory of `scratch_bytes`.
class Worker {
 public:
  Worker(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
         const AttentionOptions& options, std::byte* scratch)
      : options_(options),
        kernel_(panel_kernel()),
        out_stride_(out.strides[1]),
        query_stride_(queries.strides[1]),
        key_stride_(keys.strides[1]),
        value_stride_(values.strides[1]),
        key_count_(values.shape[1]),
        key_width_(queries.shape[3]),
        value_width_(values.shape[3]),
        padded_width_(round_up(value_width_, lanes)),
        shares_(reinterpret_cast<float*>(scratch)),
        queries_(shares_ + kernel_.width),
        scores_(queries_ + key_width_ * kernel_.width),
        values_(scores_ + key_count_ * kernel_.width) {}

  /// For at most a panel's width of queries.
  void run(const Head& head, int64_t first, int64_t count) {
    if (head.values != gathered_values_) gather_values(head);
    const int64_t stride = round_up(count, lanes);
    transpose_queries(head.queries + first * query_stride_, count, stride);
    int64_t keys = keys_in_reach(options_, head, first, count, key_count_);
    if (!find_weights(head, first, count, keys)) find_weights(head, first, count, keys = key_count_);
    mix_values(head.out + first * out_stride_, count, stride, keys);
  }

 private:
  /// Gives up if the keys that are left out could matter.
  bool find_weights(const Head& head, int64_t first, int64_t count, int64_t keys) const {
    const int64_t stride = round_up(count, lanes);
    kernel_.multiply({.rows = keys,
                      .columns = stride,
                      .depth = key_width_,
                      .a = head.keys,
                      .a_stride = key_stride_,
                      .b = queries_,
                      .b_stride = stride,
                      .out = scores_,
                      .out_stride = stride});
    for (int64_t query = 0; query < count; query += lanes) {
      const Column column{scores_ + query, stride, keys, first + query, std::min(lanes, count - query)};
      const Floats most = edit_scores(options_, head, column);
      const auto is_ordinary = hn::Gt(first_or(most, column.queries, splat(0)), splat(ordinary));
      if (keys < key_count_ && !hn::AllTrue(FloatTag(), is_ordinary)) return false;
      store(weigh(options_.guard, most, column), shares_ + query);
    }
    return true;
  }

  /// Close together the rows no longer compete for the same few cache sets.
  void gather_values(const Head& head) {
    gathered_values_ = head.values;
    for (int64_t key = 0; key < key_count_; ++key) {
      const float* row = head.values + key * value_stride_;
      for (int64_t column = 0; column < value_width_; column += lanes) {
        store(load_first(row + column, std::min(lanes, value_width_ - column)), values_ + key * padded_width_ + column);
      }
    }
  }

  /// Transposes and scales.
  void transpose_queries(const float* rows, int64_t count, int64_t stride) const {
    for (int64_t k = 0; k < key_width_; ++k) store(splat(0), queries_ + (k + 1) * stride - lanes);
    const float scale = options_.scale;
    const int64_t width = key_width_;
    for (int64_t query = 0; query < count; ++query, rows += query_stride_) {
      float* column = queries_ + query;
      for (int64_t k = 0; k < width; ++k) column[k * stride] = rows[k] * scale;
    }
  }

  void mix_values(float* out, int64_t count, int64_t stride, int64_t keys) const {
    for (int64_t column = 0; column < value_width_; column += kernel_.width) {
      kernel_.multiply({.rows = count,
                        .columns = std::min(kernel_.width, value_width_ - column),
                        .depth = keys,
                        .a = scores_,
                        .a_stride = 1,
                        .a_step = stride,
                        .b = values_ + column,
                        .b_stride = padded_width_,
                        .out = out + column,
                        .out_stride = out_stride_,
                        .row_scale = shares_});
    }
  }

  const AttentionOptions& options_;
  const PanelKernel& kernel_;
  int64_t out_stride_;
  int64_t query_stride_;
  int64_t key_stride_;
  int64_t value_stride_;
  int64_t key_count_;
  int64_t key_width_;
  int64_t value_width_;
  int64_t padded_width_;
  float* shares_;
  float* queries_;
  float* scores_;
  float* values_;
  /// Where `values_` came from.
  const float* gathered_values_ = nullptr;
};

}  // namespace

/// Runs some of the items, of which each head has `shares`. These take its blocks of queries in turn, which evens out
/// the work under a causal mask.
void attend(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
            const AttentionOptions& options, int64_t shares, Interval items, std::byte* scratch) {
  Worker worker(out, queries, keys, values, options, scratch);
  const int64_t heads = out.shape[2];
  const int64_t block = panel_kernel().width;
  for (int64_t item = items.begin; item < items.end; ++item) {
    const int64_t batch = item / shares / heads;
    const int64_t index = item / shares % heads;
    const auto start = [&](const Strided& x) {
      return x.as<float>() + batch * x.strides[0] + index / (heads / x.shape[2]) * x.strides[2];
    };
    const Head head{batch, index, start(queries), start(keys), start(values), start(out)};
    for (int64_t first = item % shares * block; first < out.shape[1]; first += shares * block) {
      worker.run(head, first, std::min(block, out.shape[1] - first));
    }
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

namespace {

/// A row of shares, a block of queries, their scores against all keys, and the values of one head.
int64_t scratch_bytes(const Strided& queries, const Strided& values) {
  const PanelKernel& kernel = panel_kernel();
  const int64_t keys = values.shape[1];
  return checked_multiply((1 + queries.shape[3] + keys) * kernel.width + keys * round_up(values.shape[3], kernel.lanes),
                          sizeof(float));
}

}  // namespace

HWY_EXPORT(attend);

void attention(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
               const AttentionOptions& options) {
  constexpr int64_t scores_per_thread = 1 << 10;
  if (element_count(out.shape) == 0) return;
  if (keys.shape[1] > INT32_MAX) fail(ErrorKind::value, "expected at most {} keys, got {}", INT32_MAX, keys.shape[1]);
  if (has_one_query(queries, values)) return attend_one_query(out, queries, keys, values, options);
  const int64_t scores = checked_multiply(queries.shape[1], keys.shape[1]);
  const int64_t heads = out.shape[0] * out.shape[2];
  const int64_t threads = available_threads();
  const int64_t shares = std::min(threads / std::gcd(heads, threads), divide_up(out.shape[1], panel_kernel().width));
  const int64_t size = scratch_bytes(queries, values);
  const Bytes first_scratch = options.scratch(size);
  parallel_for(heads * shares, scores_per_thread / (scores + 1), [&](int64_t begin, int64_t end) {
    const Bytes scratch = begin == 0 ? first_scratch : allocate(size);
    HWY_DYNAMIC_DISPATCH(attend)(out, queries, keys, values, options, shares, {begin, end}, scratch.get());
  });
}

}  // namespace serrate::kernels
#endif
