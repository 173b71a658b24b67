#include "kernels/bfloat16/matrix.h"

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "kernels/copy.h"
#include "kernels/spare_memory.h"

namespace serrate::kernels {
namespace {

// A block of rows, the slab of a panel that they meet and the next slab stay in the second-level cache together.
constexpr int64_t most_slab_pairs = 512;
constexpr int64_t block_elements = 192 << 10;
constexpr int64_t most_block_rows = 384;
/// So few weights stay there all the time.
constexpr int64_t cached_weights = 128 << 10;
/// Enough to hide the time that other weights take to arrive, and half as many if the rows are very long.
constexpr int64_t least_block_rows(int64_t depth) { return depth < 4096 ? 96 : 48; }
constexpr int64_t shallow_pairs = 128;
constexpr int64_t shallow_sums = 768;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 19;

/// What one of so many tiles asks for. They take the ranges in turn.
Upcoming part_of(std::span<const Upcoming> ranges, int64_t tile, int64_t tiles) {
  const int64_t count = std::ssize(ranges);
  const Upcoming& range = ranges[tile % count];
  const int64_t bytes = range.bytes / divide_up(tiles - tile % count, count);
  return {static_cast<const std::byte*>(range.start) + tile / count * bytes, bytes};
}

/// Our own tile. The panels lie one after the other, each as a `PairProduct` reads it.
class TiledMatrix final : public MatrixMethod {
 public:
  explicit TiledMatrix(const Strided& weights)
      : MatrixMethod(weights),
        pairs_(even_depth() / 2),
        slab_(divide_up(pairs_, divide_up(pairs_, most_slab_pairs))),
        width_(pair_panel_width(columns())),
        size_(checked_multiply(even_depth(), round_up(columns(), PairProduct::column_step))),
        data_(allocate(checked_multiply(size_, sizeof(BFloat16)))) {
    for (int64_t panel = 0; panel < divide_up(columns(), width_); ++panel) {
      const int64_t count = columns_in(panel).size();
      const std::vector<float> floats = columns_of(weights, columns_in(panel));
      round_row_pairs(start_of(panel), round_up(count, PairProduct::column_step),
                      {floats.data(), count, depth(), count});
    }
  }

  Tiling tiling(int64_t rows) const override {
    return {.rows = rows,
            .tile_rows = pair_tile_rows(width_),
            .block_rows = std::clamp(size_ <= cached_weights ? block_elements / 16 / std::max(even_depth(), columns())
                                                             : block_elements / even_depth(),
                                     least_block_rows(depth()), most_block_rows),
            .panels = divide_up(columns(), width_),
            .threads = threads_for(rows)};
  }

  void multiply(const RoundedRows& x, Interval panels, const LayerResults& results) const override {
    thread_local SpareMemory spare;
    SpareMemory::Block sums = spare.take(std::ssize(x.places) * width_ * int64_t{sizeof(float)});
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      for (int64_t first = 0; first < pairs_; first += slab_) {
        multiply_slab(x, panel, {first, std::min(first + slab_, pairs_)}, panel == panels.begin && first == 0,
                      reinterpret_cast<float*>(sums.data.get()), results);
      }
    }
    spare.keep(std::move(sums));
  }

 private:
  Interval columns_in(int64_t panel) const { return {panel * width_, std::min(columns(), (panel + 1) * width_)}; }
  BFloat16* start_of(int64_t panel) const {
    return reinterpret_cast<BFloat16*>(data_.get()) + panel * width_ * even_depth();
  }

  /// The last slab of a panel writes the results. The first panel finds the rows outside the cache.
  void multiply_slab(const RoundedRows& x, int64_t panel, Interval pairs, bool is_first, float* sums,
                     const LayerResults& results) const {
    const PairKernel kernel = pair_kernel();
    const auto [begin, end] = columns_in(panel);
    const Interval channels{x.first_channel + begin, x.first_channel + end};
    const int64_t width = round_up(end - begin, PairProduct::column_step);
    const int64_t rows = std::ssize(x.places);
    // The tile of a shallow product is so quick that several must share the cost of a call.
    const int64_t tiles = pairs_ > shallow_pairs ? 1 : divide_up(shallow_sums, width * pair_tile_rows(width));
    const int64_t height = tiles * pair_tile_rows(width);
    PairProduct product{.columns = width,
                        .pairs = pairs.size(),
                        .a_stride = even_depth(),
                        .b = start_of(panel) + 2 * width * pairs.begin,
                        .adds = pairs.begin > 0};
    const BFloat16* next = product.b + 2 * width * pairs.size();
    const int64_t ahead = std::min(2 * width * slab_, start_of(0) + size_ - next);
    const int64_t part = divide_up(ahead, divide_up(rows, height));
    for (int64_t row = 0, tile = 0; row < rows; row += product.rows, next += part, ++tile) {
      product.rows = next_tile(rows - row, height, tiles > 1 ? pair_tile_rows(width) : 1);
      product.a = x.data + row * even_depth() + 2 * pairs.begin;
      product.sums = slab_ == pairs_ ? sums : sums + row * width;
      product.upcoming[0] = {next, 2 * part};
      if (is_first && !x.upcoming.empty()) {
        product.upcoming[1] = part_of(x.upcoming, tile, divide_up(rows, height));
      } else if (is_first && slab_ == pairs_) {
        product.upcoming[1] = {product.a + product.rows * even_depth(), 2 * height * even_depth()};
      }
      const std::span<const int64_t> places = x.places.subspan(row, product.rows);
      if (pairs.end == pairs_) results.prefetch(places, channels);
      kernel(product);
      if (pairs.end == pairs_) results.write(product.sums, width, places, channels);
    }
  }

  int64_t pairs_;
  /// The pairs are cut into slabs of so many.
  int64_t slab_;
  /// Of every panel but the last.
  int64_t width_;
  /// Elements in all panels.
  int64_t size_;
  Bytes data_;
};

}  // namespace

int64_t MatrixMethod::threads_for(int64_t rows) const {
  return std::min(rows, thread_work) * depth_ * columns_ / thread_work;
}

std::unique_ptr<MatrixMethod> matrix_method(const Strided& weights, BFloat16Products products) {
  return products == BFloat16Products::matrices ? library_matrix(weights) : std::make_unique<TiledMatrix>(weights);
}

std::vector<float> columns_of(const Strided& weights, Interval columns) {
  const Dims shape = {weights.shape[0], columns.size()};
  std::vector<float> floats(element_count(shape));
  copy(contiguous(floats.data(), DType::float32, shape),
       {weights.data + columns.begin * weights.strides[1] * int64_t{sizeof(float)}, DType::float32, shape,
        weights.strides});
  return floats;
}

void multiply_rows(const MatrixMethod& matrix, const MixedData& data, int64_t rows, const Epilogue& epilogue) {
  if (rows == 0) return;
  const LayerResults results(data, epilogue);
  const int64_t depth = matrix.depth();
  for_each_block(matrix.tiling(rows), [&](Interval block, Interval panels) {
    std::vector<int64_t> places(block.size());
    for (int64_t row = 0; row < block.size(); ++row) places[row] = (block.begin + row) * matrix.columns();
    const FloatArray x = data.x.from(block.begin * depth);
    if (x.is_narrow && depth == matrix.even_depth()) return matrix.multiply({x.narrow(), places}, panels, results);
    thread_local SpareMemory spare;
    SpareMemory::Block memory = spare.take(block.size() * matrix.even_depth() * int64_t{sizeof(BFloat16)});
    auto* rounded = reinterpret_cast<BFloat16*>(memory.data.get());
    round_rows(rounded, matrix.even_depth(), {x, depth, block.size(), depth});
    const Upcoming next{x.from(block.size() * depth).data,
                        x.bytes(std::min(std::min(block.size(), rows - block.end) * depth, block_elements / 4))};
    matrix.multiply({rounded, places, 0, {&next, 1}}, panels, results);
    spare.keep(std::move(memory));
  });
}

}  // namespace serrate::kernels
