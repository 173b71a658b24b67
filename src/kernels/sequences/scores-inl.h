// From the scores of attention to its weights. Compiled once for each target.
//
// Scores are kept with the queries along the vector lanes. The softmax then needs no sums across lanes, which would
// cost more than the exponentials on sentences of a few dozen tokens.

#if defined(SERRATE_KERNELS_SCORES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SERRATE_KERNELS_SCORES_INL_H
#undef SERRATE_KERNELS_SCORES_INL_H
#else
#define SERRATE_KERNELS_SCORES_INL_H
#endif

#include <cstring>
#include <limits>
#include <numbers>

#include "kernels/bfloat16/arrays.h"
#include "kernels/quantized/bytes-inl.h"
#include "kernels/sequences/attention.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {

constexpr float infinity = std::numeric_limits<float>::infinity();
/// A score that is filled or lowered with `vanishing` or less has no weight beside one above `ordinary`.
constexpr float vanishing = -1e30F;
constexpr float ordinary = -1e20F;

/// One head of one batch entry.
struct Head {
  int64_t batch;
  int64_t index;
  FloatArray queries;
  FloatArray keys;
  FloatArray values;
  FloatArray out;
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

inline Floats add_mask(const ScoreEdit& edit, const Head& head, const Column& column) {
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

inline Floats hide(const ScoreEdit& edit, const Head& head, const Column& column) {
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

/// Rounds each score times a factor, and returns the largest for each query.
inline Floats round_scores(const Rounding rounding, Floats factors, const Column& column) {
  return revise(column, [=](Floats x, int64_t) HWY_ATTR {
    return rounded_to_steps(hn::Mul(x, factors), splat(rounding.step), splat(rounding.low), splat(rounding.high));
  });
}

/// Scales the scores and makes all the edits, and returns the largest score of each query.
inline Floats edit_scores(const AttentionOptions& options, float scale, const Head& head, const Column& column) {
  const auto scaled = [scale](Floats x, int64_t) HWY_ATTR { return hn::Mul(x, splat(scale)); };
  Floats most = options.edits.empty() || scale != 1 ? revise(column, scaled) : splat(0);
  for (const ScoreEdit& edit : options.edits) {
    if (edit.kind == ScoreEdit::Kind::cap) {
      const float cap = edit.value;
      most = revise(column,
                    [cap](Floats x, int64_t) HWY_ATTR { return hn::Mul(tanh(hn::Div(x, splat(cap))), splat(cap)); });
    } else if (edit.kind == ScoreEdit::Kind::round) {
      most = round_scores(edit.rounding, splat(1), column);
    } else if (edit.kind == ScoreEdit::Kind::scale) {
      most = revise(column, [factor = edit.value](Floats x, int64_t) HWY_ATTR { return hn::Mul(x, splat(factor)); });
    } else {
      most = edit.kind == ScoreEdit::Kind::add ? add_mask(edit, head, column) : hide(edit, head, column);
    }
  }
  return most;
}

/// Turns scores into weights that still lack their division, and returns what to multiply by.
inline Floats weigh(Guard guard, Floats most, const Column& column) {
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

/// The scores of the first keys against a block of queries.
struct ScoreBlock {
  /// So many keys are taken together, a vector of queries at a time, while their lines are in the nearest cache.
  static constexpr int64_t run = 48;

  float* scores;
  int64_t stride;
  int64_t keys;
  int64_t queries;
};

/// What `edit_scores` does if there is no edit, for all queries of a few keys. It raises `most` to the largest scores.
inline void scale_scores(float* most, const ScoreBlock block, float scale) {
  for (int64_t query = 0; query < block.queries; query += lanes) {
    const Column column{block.scores + query, block.stride, block.keys, 0, lanes};
    const Floats largest = revise(column, [scale](Floats x, int64_t) HWY_ATTR { return hn::Mul(x, splat(scale)); });
    store(hn::Max(load(most + query), largest), most + query);
  }
}

/// As `exp_of_negative`, to 1e-4, which is a fortieth of the most that bfloat16 rounds away.
HWY_INLINE Floats rough_exp_of_negative(Floats x) {
  const Floats log2e = splat(std::numbers::log2e_v<float>);
  const Floats rounded = hn::MulAdd(x, log2e, splat(rounder));
  const Floats rest = hn::MulSub(x, log2e, hn::Sub(rounded, splat(rounder)));
  const Floats fraction = polynomial(rest, 0.0550089F, 0.242211F, 0.693283F, 1.0F);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-86)), hn::Mul(fraction, power_of_two(rounded)));
}

/// Writes the weights `exp(score - most)` in bfloat16, as pairs from neighbouring keys, and adds them to
/// `totals`. A weight that is NaN shows only there.
inline void weigh_in_pairs(int32_t* pairs, float* totals, const ScoreBlock block, const float* most) {
  const auto rounded = [](Floats x) HWY_ATTR { return hn::Add(hn::BitCast(IntegerTag(), x), repeated(0x8000)); };
  for (int64_t first = 0; first < block.keys; first += ScoreBlock::run) {
    const int64_t end = std::min(first + ScoreBlock::run, block.keys);
    for (int64_t query = 0; query < block.queries; query += lanes) {
      const Floats largest = load(most + query);
      const auto weight_of = [&](int64_t key) HWY_ATTR {
        return rough_exp_of_negative(hn::Sub(load(block.scores + key * block.stride + query), largest));
      };
      Floats total = splat(0);
      for (int64_t key = first; key < end; key += 2) {
        const Floats one = weight_of(key);
        const Floats other = key + 1 < end ? weight_of(key + 1) : splat(0);
        total = hn::Add(total, hn::Add(one, other));
        const Words pair = hn::OrAnd(hn::ShiftRight<16>(rounded(one)), rounded(other), repeated(~0xffff));
        hn::StoreU(pair, IntegerTag(), pairs + key / 2 * block.stride + query);
      }
      store(hn::Add(load(totals + query), total), totals + query);
    }
  }
}

/// How many of the keys can have any weight for these queries, provided that each has an ordinary score among them.
inline int64_t keys_in_reach(const AttentionOptions& options, const Head& head, int64_t first, int64_t count,
                             int64_t keys) {
  if (options.is_quantized()) return keys;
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

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
