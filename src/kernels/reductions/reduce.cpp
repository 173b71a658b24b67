#include "kernels/reductions/reduce.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "base/parallel.h"
#include "base/types.h"
#include "kernels/reductions/fold.h"
#include "kernels/reductions/vector_folds.h"

namespace serrate::kernels {
namespace {

/// Below this many elements a thread costs more to wake than it saves.
constexpr int64_t grain = 1 << 16;

/// Some of the axes, the one with the smallest input stride first, with neighbours merged where possible.
struct Nest {
  Dims lengths;
  Dims in_strides;
  Dims out_strides;

  /// Where a flat position lies, given the strides of the input or the output.
  int64_t offset(int64_t position, const Dims& strides) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis + 1 < lengths.size(); position /= lengths[axis++]) {
      sum += position % lengths[axis] * strides[axis];
    }
    return sum + position * strides.back();
  }
};

Nest nest_of(const Strided& out, const Strided& in, bool reduced) {
  Dims axes;
  for (size_t axis = in.shape.size(); axis-- > 0;) {
    if (in.shape[axis] != 1 && (out.shape[axis] == 1) == reduced) axes.push_back(static_cast<int64_t>(axis));
  }
  std::sort(axes.begin(), axes.end(), [&](int64_t a, int64_t b) {
    return std::pair(std::abs(in.strides[a]), b) < std::pair(std::abs(in.strides[b]), a);
  });
  Nest nest;
  for (const int64_t axis : axes) {
    const int64_t out_stride = reduced ? 0 : out.strides[axis];
    if (!nest.lengths.empty() && in.strides[axis] == nest.in_strides.back() * nest.lengths.back() &&
        out_stride == nest.out_strides.back() * nest.lengths.back()) {
      nest.lengths.back() *= in.shape[axis];
    } else {
      nest.lengths.push_back(in.shape[axis]);
      nest.in_strides.push_back(in.strides[axis]);
      nest.out_strides.push_back(out_stride);
    }
  }
  return axes.empty() ? Nest{{1}, {1}, {1}} : nest;
}

/// Reduces one block. The results are cut into tiles: single ones where memory runs along the reduced axes, and rows
/// of them where it runs across. How the work is cut depends on the shape alone, and so do the bits.
template <class Total>
class BlockReducer {
 public:
  BlockReducer(const Folder<Total>& folder, const Strided& out, const Strided& in)
      : folder_(folder),
        out_(out),
        in_(in),
        kept_(nest_of(out, in, false)),
        reduced_(nest_of(out, in, true)),
        folded_(element_count(reduced_.lengths)),
        in_size_(itemsize(in.dtype)) {
    const bool runs_across =
        reduced_.lengths[0] < 8 || std::abs(kept_.in_strides[0]) < std::abs(reduced_.in_strides[0]);
    if (runs_across && kept_.lengths[0] >= 4) width_ = std::min(kept_.lengths[0], fold_width);
  }

  void run() const {
    const int64_t results = element_count(kept_.lengths);
    if (results == 0) return;
    if (width_ == 1 && kept_.lengths.size() == 1 && reduced_.lengths.size() == 1 && folded_ <= fold_width) {
      return parallel_for(results, grain / (folded_ + 16),
                          [&](int64_t begin, int64_t end) { reduce_rows(begin, end); });
    }
    const int64_t tiles = results / kept_.lengths[0] * tiles_per_row();
    const int64_t work_per_tile = folded_ * width_;
    if (tiles < 16 && work_per_tile >= 2 * grain) {
      for (int64_t tile = 0; tile < tiles; ++tile) reduce_in_pieces(tile_at(tile), work_per_tile / grain);
      return;
    }
    parallel_for(tiles, grain / (work_per_tile + 16), [&](int64_t begin, int64_t end) {
      std::array<Total, fold_width> totals;
      for (int64_t index = begin; index < end; ++index) {
        const Tile tile = tile_at(index);
        fold(tile, 0, folded_, totals.data());
        folder_.finish(tile.out, kept_.out_strides[0], totals.data(), tile.width, folded_);
      }
    });
  }

 private:
  struct Tile {
    std::byte* out;
    int64_t in_offset;
    int64_t width;
  };

  int64_t tiles_per_row() const { return (kept_.lengths[0] + width_ - 1) / width_; }

  Tile tile_at(int64_t index) const {
    const int64_t column = index % tiles_per_row() * width_;
    const int64_t position = index / tiles_per_row() * kept_.lengths[0] + column;
    return {out_.data + kept_.offset(position, kept_.out_strides) * itemsize(out_.dtype),
            kept_.offset(position, kept_.in_strides), std::min(width_, kept_.lengths[0] - column)};
  }

  /// For results that each come from one short run, and cannot pay for a tile of their own.
  void reduce_rows(int64_t begin, int64_t end) const {
    const auto [step, in_jump, out_step] =
        std::array{reduced_.in_strides[0], kept_.in_strides[0] * in_size_, kept_.out_strides[0]};
    std::array<Total, fold_width> totals;
    for (; begin < end; begin += fold_width) {
      const int64_t count = std::min(fold_width, end - begin);
      for (int64_t k = 0; k < count; ++k) {
        totals[k] = folded_ > 0 ? folder_.along(in_.data + (begin + k) * in_jump, step, folded_) : folder_.identity();
      }
      folder_.finish(out_.data + begin * out_step * itemsize(out_.dtype), out_step, totals.data(), count, folded_);
    }
  }

  void reduce_in_pieces(const Tile& tile, int64_t most_pieces) const {
    const int64_t pieces = std::min<int64_t>(most_pieces, 64);
    const auto start = [&](int64_t piece) { return piece == pieces ? folded_ : folded_ / pieces * piece; };
    std::vector<Total> totals(pieces * tile.width);
    parallel_for(pieces, 1, [&](int64_t begin, int64_t end) {
      for (int64_t piece = begin; piece < end; ++piece) {
        fold(tile, start(piece), start(piece + 1), &totals[piece * tile.width]);
      }
    });
    for (int64_t piece = 1; piece < pieces; ++piece) {
      folder_.merge(totals.data(), &totals[piece * tile.width], tile.width);
    }
    folder_.finish(tile.out, kept_.out_strides[0], totals.data(), tile.width, folded_);
  }

  /// Halving keeps the rounding error logarithmic in the length.
  void fold(const Tile& tile, int64_t begin, int64_t end, Total* totals) const {
    if (end - begin <= (width_ == 1 ? fold_width : 64)) return fold_leaf(tile, begin, end, totals);
    const int64_t middle = begin + (end - begin) / 16 * 8;
    std::array<Total, fold_width> others;
    fold(tile, begin, middle, totals);
    fold(tile, middle, end, others.data());
    folder_.merge(totals, others.data(), tile.width);
  }

  void fold_leaf(const Tile& tile, int64_t begin, int64_t end, Total* totals) const {
    std::fill_n(totals, tile.width, folder_.identity());
    const int64_t step = reduced_.in_strides[0];
    while (begin < end) {
      const int64_t count = std::min(end - begin, reduced_.lengths[0] - begin % reduced_.lengths[0]);
      const std::byte* run = in_.data + (tile.in_offset + reduced_.offset(begin, reduced_.in_strides)) * in_size_;
      if (width_ == 1) {
        const Total total = folder_.along(run, step, count);
        folder_.merge(totals, &total, 1);
      } else {
        folder_.across(totals, run, kept_.in_strides[0], tile.width, count, step * in_size_);
      }
      begin += count;
    }
  }

  const Folder<Total>& folder_;
  const Strided& out_;
  const Strided& in_;
  Nest kept_;
  Nest reduced_;
  int64_t folded_;
  int64_t in_size_;
  int64_t width_ = 1;
};

template <class Total>
void reduce_blocks(const Folder<Total>& folder, const Blocks& out, const Blocks& in) {
  const int64_t out_size = itemsize(out.dtype);
  const int64_t in_size = itemsize(in.dtype);
  for_block_ranges(in, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block) {
      const int64_t count = in.element_count(block);
      if (in.axes.size() == 1 && out.axes[0].length[block] == 1 && count > 0 && count <= fold_width) {
        Total total = folder.along(in.data + in.offset[block] * in_size, in.axes[0].stride[block], count);
        folder.finish(out.data + out.offset[block] * out_size, 1, &total, 1, count);
      } else {
        BlockReducer(folder, out[block], in[block]).run();
      }
    }
  });
}

/// Sums and means of many float32 rows without gaps, whose few elements cannot pay for a call each.
bool sum_short_rows(Reduction reduction, const Blocks& out, const Blocks& in) {
  const bool are_rows = in.axes.size() == 1 && !in.axes[0].stride.values && in.axes[0].stride.constant == 1 &&
                        !out.axes[0].length.values && out.axes[0].length.constant == 1;
  if (!are_rows || in.dtype != DType::float32 || out.dtype != in.dtype || reduction > Reduction::mean) return false;
  for_block_ranges(in, [&](int64_t begin, int64_t end) {
    while ((begin = sum_rows(out, in, begin, end, reduction == Reduction::mean)) < end) {
      reduce(reduction, out[begin], in[begin]);
      ++begin;
    }
  });
  return true;
}

template <class Body>
void with_folder(Reduction reduction, DType out, DType in, const Body& body) {
  if (is_float(out)) return body(Folder<double>(reduction, out, in));
  if (is_signed_integer(out)) return body(Folder<int64_t>(reduction, out, in));
  body(Folder<uint64_t>(reduction, out, in));
}

}  // namespace

void reduce(Reduction reduction, const Strided& out, const Strided& in) {
  with_folder(reduction, out.dtype, in.dtype, [&](const auto& folder) { BlockReducer(folder, out, in).run(); });
}

void reduce(Reduction reduction, const Blocks& out, const Blocks& in) {
  if (sum_short_rows(reduction, out, in)) return;
  with_folder(reduction, out.dtype, in.dtype, [&](const auto& folder) { reduce_blocks(folder, out, in); });
}

}  // namespace serrate::kernels
