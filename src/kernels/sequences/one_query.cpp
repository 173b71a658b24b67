// The general kernel has queries along the vector lanes, and one query would leave all but one lane idle. Here the
// scores of a head are one row, with the keys along the lanes.

#include "kernels/sequences/one_query.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/parallel.h"
#include "kernels/products/panel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/sequences/one_query.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr float hidden_score = -std::numeric_limits<float>::infinity();

/// The scores of one head of one batch entry.
struct ScoreRow {
  int64_t batch;
  int64_t head;
  float* scores;
  int64_t count;

  template <class T>
  const T* part_of(const Strided& mask) const {
    return mask.as<T>() + batch * step(mask, 0) + head * step(mask, 1);
  }
  static int64_t step(const Strided& mask, int axis) { return mask.shape[axis] == 1 ? 0 : mask.strides[axis]; }
  int64_t end(const ScoreEdit& edit) const {
    return edit.ends.data == nullptr ? count : std::clamp<int64_t>(*part_of<int64_t>(edit.ends), 0, count);
  }
};

/// For `Keys` keys from `key` on, whose sums do not wait for each other.
template <int Keys>
HWY_INLINE void score_keys(float* scores, const float* query, const float* key, int64_t stride, int64_t width) {
  Floats sums[Keys];
  SERRATE_UNROLL for (int k = 0; k < Keys; ++k) sums[k] = splat(0);
  for (int64_t column = 0; column < width; column += lanes) {
    const Floats part = load(query + column);
    SERRATE_UNROLL for (int k = 0; k < Keys; ++k) sums[k] = hn::MulAdd(part, load(key + k * stride + column), sums[k]);
  }
  SERRATE_UNROLL for (int k = 0; k < Keys; ++k) scores[k] = sum_of_lanes(sums[k]);
}

void edit_row(const ScoreEdit& edit, const ScoreRow& row) {
  float* scores = row.scores;
  const float value = edit.value;
  if (edit.kind == ScoreEdit::Kind::cap) {
    const auto capped = [value](Floats x) HWY_ATTR { return hn::Mul(tanh(hn::Div(x, splat(value))), splat(value)); };
    return transform(scores, row.count, capped, scores);
  }
  const int64_t step = edit.mask.data != nullptr ? ScoreRow::step(edit.mask, 2) : 0;
  if (edit.kind == ScoreEdit::Kind::add) {
    const auto* bias = row.part_of<float>(edit.mask);
    for (int64_t key = 0; key < row.count; ++key) scores[key] += bias[key * step];
    return;
  }
  const auto hide = [&](int64_t key) {
    scores[key] = edit.kind == ScoreEdit::Kind::fill ? value : scores[key] + value;
  };
  const int64_t end = row.end(edit);
  for (int64_t key = end; key < row.count; ++key) hide(key);
  if (edit.mask.data == nullptr) return;
  const auto* shown = row.part_of<uint8_t>(edit.mask);
  for (int64_t key = 0; key < end; ++key) {
    if (shown[key * step] == 0) hide(key);
  }
}

/// Turns scores into weights that still lack their division, and returns what to multiply by.
float weigh_row(Guard guard, const ScoreRow& row) {
  const int64_t padded = round_up(row.count, lanes);
  std::fill(row.scores + row.count, row.scores + padded, hidden_score);
  Floats largest = splat(hidden_score);
  for (int64_t key = 0; key < padded; key += lanes) largest = hn::Max(largest, load(row.scores + key));
  float most = max_of_lanes(largest);
  if (guard != Guard::none && most == hidden_score) most = 0;
  Floats totals = splat(0);
  for (int64_t key = 0; key < padded; key += lanes) {
    const Floats weights = exp_of_negative(hn::Sub(load(row.scores + key), splat(most)));
    store(weights, row.scores + key);
    totals = hn::Add(totals, weights);
  }
  const float total = sum_of_lanes(totals);
  if (guard != Guard::any_nan || !std::isnan(total)) return total == 0 ? 1 : 1 / total;
  std::fill_n(row.scores, row.count, 0);
  return 1;
}

}  // namespace

/// Runs some of the heads of all batch entries. `scratch` has room for a query, and for all scores in whole vectors.
void attend_rows(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
                 const AttentionOptions& options, Interval items, float* scratch) {
  constexpr int together = 4;
  const PanelKernel& kernel = panel_kernel();
  const int64_t heads = out.shape[2];
  const int64_t width = queries.shape[3];
  for (int64_t item = items.begin; item < items.end; ++item) {
    ScoreRow row{item / heads, item % heads, scratch + width, keys.shape[1]};
    const auto start = [&](const Strided& x) {
      return x.as<float>() + row.batch * x.strides[0] + row.head / (heads / x.shape[2]) * x.strides[2];
    };
    // Most of a cache that is one long buffer may be hidden.
    if (const ScoreEdit* last = options.edits.empty() ? nullptr : &options.edits.back();
        last != nullptr && last->kind == ScoreEdit::Kind::fill && last->value == hidden_score) {
      row.count = std::max<int64_t>(row.end(*last), 1);
    }
    const float* query = start(queries);
    for (int64_t k = 0; k < width; ++k) scratch[k] = query[k] * options.scale;
    const float* first = start(keys);
    const int64_t stride = keys.strides[1];
    int64_t key = 0;
    for (; key + together <= row.count; key += together) {
      score_keys<together>(row.scores + key, scratch, first + key * stride, stride, width);
    }
    for (; key < row.count; ++key) score_keys<1>(row.scores + key, scratch, first + key * stride, stride, width);
    for (const ScoreEdit& edit : options.edits) edit_row(edit, row);
    const float share = weigh_row(options.guard, row);
    for (int64_t column = 0; column < values.shape[3]; column += kernel.width) {
      kernel.multiply({.rows = 1,
                       .columns = std::min(kernel.width, values.shape[3] - column),
                       .depth = row.count,
                       .a = row.scores,
                       .b = start(values) + column,
                       .b_stride = values.strides[1],
                       .out = start(out) + column,
                       .row_scale = &share});
    }
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(attend_rows);

bool has_one_query(const Strided& queries, const Strided& values) {
  const int64_t lanes = panel_kernel().lanes;
  return queries.shape[1] == 1 && values.shape[1] > 0 && queries.shape[3] % lanes == 0 && values.shape[3] % lanes == 0;
}

void attend_one_query(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
                      const AttentionOptions& options) {
  constexpr int64_t keys_per_thread = 1 << 9;
  const int64_t size = (queries.shape[3] + round_up(keys.shape[1], panel_kernel().lanes)) * int64_t{sizeof(float)};
  const Bytes first_scratch = options.scratch(size);
  parallel_for(out.shape[0] * out.shape[2], keys_per_thread / keys.shape[1], [&](int64_t begin, int64_t end) {
    const Bytes scratch = begin == 0 ? first_scratch : allocate(size);
    auto* floats = reinterpret_cast<float*>(scratch.get());
    HWY_DYNAMIC_DISPATCH(attend_rows)(out, queries, keys, values, options, {begin, end}, floats);
  });
}

}  // namespace serrate::kernels
#endif
