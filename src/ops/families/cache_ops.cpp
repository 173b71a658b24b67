// The cache of keys or values that a language model carries from one call to the next.

#include "base/fail.h"
#include "ops/copying.h"
#include "ops/parts.h"
#include "ops/shape_rules/given.h"

namespace serrate::ops {
namespace {

/// Writes each entry's new tokens after those that it keeps, and zeros after them. The result is (batch, heads, room,
/// width), with room for the total, or as much as the past has. So the cache grows, or stays one buffer's length.
class AppendToCache : public Copying {
 public:
  Types infer(const Inference& in) const override {
    in.expect_rank(fresh, 4, 4);
    in.expect_rank(kept, 1, 1);
    in.expect_integers(kept);
    const Lengths& tokens = in[fresh].shape;
    in.same(in[kept].shape[0], tokens[0], "the numbers of sequence lengths and of entries in the batch");
    Type out{in.common_dtype(fresh, zero),
             {tokens[0], tokens[2], given_length(in, total, "a total length"), tokens[3]}};
    if (!in.has(past)) return {out};
    if (in[past].dtype != out.dtype || in[past].rank() != 4) {
      fail(ErrorKind::type, "expected a past of (batch, heads, length, width) in {}, got {}", serrate::name(out.dtype),
           in[past].text());
    }
    for (const size_t axis : {0, 1, 3}) {
      in.same(out.shape[axis], in[past].shape[axis], "the lengths of the past and of the new keys or values");
    }
    out.shape[2] = max(out.shape[2], in[past].shape[2]);
    return {out};
  }

  void for_each_copy(const Call& call, Copy copy_block) const override {
    const Strided& out = call.out();
    Strided tokens = call[fresh];
    std::swap(tokens.shape[1], tokens.shape[2]);
    std::swap(tokens.strides[1], tokens.strides[2]);
    const Dims starts = read_integers(call[kept]);
    for (int64_t entry = 0; entry < out.shape[0]; ++entry) {
      const auto stretch = [&](const Strided& block, int64_t first, int64_t count) {
        const Dims shape = {1, out.shape[1], count, out.shape[3]};
        return part_of(part_of(block, 0, entry, shape), 2, first, shape);
      };
      const int64_t start = starts[entry];
      const int64_t count = tokens.shape[2];
      check_fit(call, entry, start);
      if (start > 0) copy_block(stretch(out, 0, start), stretch(call[past], 0, start));
      if (count > 0) copy_block(stretch(out, start, count), stretch(tokens, 0, count));
      const int64_t end = start + count;
      if (end < out.shape[2]) copy_block(stretch(out, end, out.shape[2] - end), call[zero]);
    }
  }

  bool moves(size_t input) const override { return !shape_reads(input); }
  bool shape_reads(size_t input) const override { return input == kept || input == total; }

 private:
  enum Input : size_t {
    /// (batch, length, heads, width).
    fresh,
    /// A scalar 0 of their type.
    zero,
    /// For each entry, how many tokens of the past it keeps.
    kept,
    total,
    /// Optional, and laid out as the result is.
    past,
  };

  static void check_fit(const Call& call, int64_t entry, int64_t start) {
    const int64_t held = call.has(past) ? call[past].shape[2] : 0;
    if (start < 0 || start > held) {
      fail(ErrorKind::value, "the sequence lengths give entry {} of the batch {} earlier tokens, and the past holds {}",
           entry, start, held);
    }
    if (const int64_t end = start + call[fresh].shape[1]; end > call.out().shape[2]) {
      fail(ErrorKind::value, "the sequence lengths give entry {} of the batch {} tokens, and the cache has room for {}",
           entry, end, call.out().shape[2]);
    }
  }
};

}  // namespace

Family cache_operators() { return {{"append_to_cache", 4, 5, create<AppendToCache>}}; }

}  // namespace serrate::ops
