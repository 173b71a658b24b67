#include "kernels/indexing/columns.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/parallel.h"
#include "base/types.h"

namespace serrate::kernels {
namespace {

/// Items that are worth a thread.
constexpr int64_t grain = 1 << 16;

/// Consecutive rows, which one thread reads in order and deals out to the columns.
struct Piece {
  std::span<const int64_t> lengths;
  int64_t first_item = 0;
  /// Where its next item of each column goes.
  std::vector<int64_t> next;
};

std::vector<Piece> cut_into_pieces(std::span<const int64_t> lengths) {
  const int64_t longest = *std::max_element(lengths.begin(), lengths.end());
  const int64_t items = std::reduce(lengths.begin(), lengths.end());
  // Each piece pays for a place in every column.
  std::vector<Piece> pieces(std::clamp<int64_t>(items / (grain + 4 * longest), 1, available_threads()));
  const size_t rows = (lengths.size() + pieces.size() - 1) / pieces.size();
  int64_t done = 0;
  for (Piece& piece : pieces) {
    piece.lengths = lengths.first(std::min(rows, lengths.size()));
    piece.first_item = done;
    piece.next = column_lengths(piece.lengths, longest);
    done += std::reduce(piece.next.begin(), piece.next.end());
    lengths = lengths.subspan(piece.lengths.size());
  }
  int64_t place = 0;
  for (int64_t column = 0; column < longest; ++column) {
    for (Piece& piece : pieces) place += std::exchange(piece.next[column], place);
  }
  return pieces;
}

template <class T>
void deal(T* __restrict out, const T* __restrict item, std::span<const int64_t> lengths, int64_t* __restrict next,
          int64_t width) {
  for (const int64_t length : lengths) {
    if (width == 1) {
      for (int64_t column = 0; column < length; ++column) out[next[column]++] = item[column];
    } else {
      for (int64_t column = 0; column < length; ++column) {
        std::copy_n(item + column * width, width, out + next[column]++ * width);
      }
    }
    item += length * width;
  }
}

}  // namespace

std::vector<int64_t> column_lengths(std::span<const int64_t> lengths, int64_t count) {
  std::vector<int64_t> counts(count);
  for (const int64_t length : lengths) {
    if (length > 0) ++counts[length - 1];
  }
  std::partial_sum(counts.rbegin(), counts.rend(), counts.rbegin());
  return counts;
}

void rows_to_columns(std::byte* out, const std::byte* rows, DType dtype, std::span<const int64_t> lengths,
                     int64_t width) {
  std::vector<Piece> pieces = cut_into_pieces(lengths);
  parallel_each(std::ssize(pieces), [&](int64_t index, int /*worker*/) {
    Piece& piece = pieces[index];
    // A copy of its own shares no cache line with another thread's.
    std::vector<int64_t> next = piece.next;
    dispatch_size(dtype, [&]<class T>() {
      deal(reinterpret_cast<T*>(out), reinterpret_cast<const T*>(rows) + piece.first_item * width, piece.lengths,
           next.data(), width);
    });
  });
}

}  // namespace serrate::kernels
