#pragma once

#include <algorithm>
#include <functional>
#include <span>

#include "base/memory.h"
#include "base/strided.h"

namespace serrate::kernels {

/// What quantising and dequantising do: `clamp(round(x / step), low, high) * step`. NaN gives the lowest.
struct Rounding {
  float step = 1;
  float low = 0;
  float high = 0;
};

/// One change to the scaled scores, before the softmax.
struct ScoreEdit {
  enum class Kind {
    /// Adds the mask.
    add,
    /// `value * tanh(score / value)`.
    cap,
    /// The score of a hidden key becomes `value`.
    fill,
    /// It has `value` added.
    penalty,
    /// Applies `rounding`.
    round,
    /// Multiplies by `value`.
    scale,
  };

  Kind kind = Kind::add;
  float value = 0;
  /// Float32 to add, or else bools that are false where a key is hidden, or nothing. Row-major, of rank 4, and
  /// broadcast to (batch, heads, keys, queries).
  Strided mask;
  /// Nothing, or for each query the first of the keys that are all hidden from it. Int64, and shaped as a mask that
  /// has length 1 along the keys.
  Strided ends;
  Rounding rounding = {};
};

/// Which queries get weights of 0 rather than NaN.
enum class Guard {
  none,
  /// Those whose scores are all -inf.
  all_hidden,
  /// All that would get NaN.
  any_nan,
};

struct AttentionOptions {
  float scale = 1;
  std::span<const ScoreEdit> edits;
  Guard guard = Guard::none;
  /// Whether both products round their factors to bfloat16. The four arrays may then each have that type.
  bool rounds_factors = false;
  /// What the weights go through after the softmax and the guard.
  std::span<const Rounding> roundings = {};
  /// Gives the first thread its working memory. It is called once, on the caller's thread.
  std::function<Bytes(int64_t)> scratch = allocate;

  /// Whether it has any step that only quantised files bring.
  bool is_quantized() const {
    const auto rounds_or_scales = [](const ScoreEdit& edit) {
      return edit.kind == ScoreEdit::Kind::round || edit.kind == ScoreEdit::Kind::scale;
    };
    return !roundings.empty() || std::ranges::any_of(edits, rounds_or_scales);
  }
};

/// `softmax(edits(scale * queries × keysᵀ)) × values` for each head. All four are float32 of shape (batch, length,
/// heads, width), without gaps along the width. Keys and values may have fewer heads, each shared by a group of
/// neighbours. Only the scores of a few queries exist at a time, and keys that `ends` leaves without weight for all of
/// those are not read.
void attention(const Strided& out, const Strided& queries, const Strided& keys, const Strided& values,
               const AttentionOptions& options);

}  // namespace serrate::kernels
