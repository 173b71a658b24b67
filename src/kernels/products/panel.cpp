#include "kernels/products/panel.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/parallel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/panel.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// The sums, one row of `b` and one broadcast fill the 32 or 16 registers.
constexpr int tile_rows = 6;
constexpr int tile_vectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr int64_t cache_line_floats = 16;

/// A tile's share of the upcoming floats: it touches one every `step`, once for each unit of depth.
struct Fetch {
  const float* next;
  int64_t step;
};

template <int Rows, int Vectors>
HWY_INLINE void store_tile(const PanelProduct& product, int64_t first_row, Floats (&sums)[Rows][Vectors]) {
  const int64_t stride = product.out_stride;
  const int64_t last = product.columns - (Vectors - 1) * lanes;
  const float* scales = product.row_scale;
  const float* addend = product.addend;
  float* out = product.out;
  SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      const int64_t place = (first_row + row) * stride + vector * lanes;
      Floats value = sums[row][vector];
      if (scales != nullptr) value = hn::Mul(value, splat(scales[first_row + row]));
      if (vector < Vectors - 1 || last == lanes) {
        store(addend != nullptr ? hn::Add(value, load(addend + place)) : value, out + place);
      } else {
        store_first(addend != nullptr ? hn::Add(value, load_first(addend + place, last)) : value, out + place, last);
      }
    }
  }
}

template <int Rows, int Vectors>
void multiply_tile(const PanelProduct& product, int64_t first_row, Fetch fetch) {
  Floats sums[Rows][Vectors];
  SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
    const int64_t count = vector < Vectors - 1 ? lanes : product.columns - vector * lanes;
    const Floats start = product.bias != nullptr ? load_first(product.bias + vector * lanes, count) : splat(0);
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) sums[row][vector] = start;
  }

  const int64_t a_stride = product.a_stride;
  const int64_t a_step = product.a_step;
  const int64_t b_stride = product.b_stride;
  const float* a = product.a + first_row * a_stride;
  const float* b = product.b;
#pragma GCC unroll 2
  for (int64_t remaining = product.depth; remaining > 0; --remaining) {
    Floats columns[Vectors];
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) columns[vector] = load(b + vector * lanes);
    __builtin_prefetch(fetch.next, 0, 2);
    SERRATE_UNROLL for (int row = 0; row < Rows; ++row) {
      const Floats factor = splat(a[row * a_stride]);
      SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
        sums[row][vector] = hn::MulAdd(factor, columns[vector], sums[row][vector]);
      }
    }
    a += a_step;
    b += b_stride;
    fetch.next += fetch.step;
  }
  store_tile<Rows, Vectors>(product, first_row, sums);
}

using Tile = void (*)(const PanelProduct&, int64_t, Fetch);

template <size_t... Shapes>
constexpr std::array<Tile, sizeof...(Shapes)> tile_table(std::index_sequence<Shapes...>) {
  return {multiply_tile<Shapes % tile_rows + 1, Shapes / tile_rows + 1>...};
}

/// Asks for the lines that a tile will add and write, so that they arrive while it multiplies.
void prefetch_results(const PanelProduct& product, int64_t first_row, int64_t rows) {
  for (int64_t row = first_row; row < first_row + rows; ++row) {
    for (int64_t column = 0; column < product.columns; column += cache_line_floats) {
      const int64_t place = row * product.out_stride + column;
      __builtin_prefetch(product.out + place, 1, 2);
      if (product.addend != nullptr) __builtin_prefetch(product.addend + place, 0, 2);
    }
  }
}

void multiply_panel(const PanelProduct& product) {
  static constexpr auto tiles = tile_table(std::make_index_sequence<size_t{tile_rows} * tile_vectors>());
  const Tile* by_rows = &tiles[(divide_up(product.columns, lanes) - 1) * tile_rows];
  const bool streams = product.upcoming != nullptr;
  Fetch fetch{streams ? product.upcoming : product.b, 0};
  if (streams && product.depth > 0) {
    const int64_t touches = divide_up(product.rows, tile_rows) * product.depth;
    fetch.step = std::min(divide_up(product.upcoming_count, touches), cache_line_floats);
  }

  for (int64_t row = 0; row < product.rows;) {
    const int64_t rows = next_tile(product.rows - row, tile_rows);
    if (streams) prefetch_results(product, row, rows);
    by_rows[rows - 1](product, row, fetch);
    fetch.next += fetch.step * product.depth;
    for (const int64_t end = row + rows; row < end; ++row) {
      product.activation(product.out + row * product.out_stride, product.columns);
    }
  }
}

}  // namespace

const PanelKernel* find_panel_kernel() {
  static constexpr PanelKernel kernel{lanes, tile_rows, tile_vectors * lanes, multiply_panel};
  return &kernel;
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(find_panel_kernel);

const PanelKernel& panel_kernel() { return *HWY_DYNAMIC_DISPATCH(find_panel_kernel)(); }

void for_each_block(const Tiling& tiling, FunctionRef<void(Interval, Interval)> body) {
  const int64_t tiles = divide_up(tiling.rows, tiling.tile_rows);
  const int64_t threads = std::clamp<int64_t>(tiling.threads, 1, available_threads());
  // With few rows the weights are most of the traffic, so threads share out the panels and each is read once.
  const int64_t most_tiles = std::max<int64_t>(tiling.block_rows / tiling.tile_rows, 1);
  const int64_t strips = tiles * 2 >= most_tiles * threads ? 1 : std::min(threads, tiling.panels);
  const int64_t blocks = std::min(tiles, round_up(divide_up(tiles, most_tiles), threads / strips));
  const ThreadScope scope(static_cast<int>(threads));
  parallel_each(blocks * strips, [&](int64_t part, int /*worker*/) {
    const int64_t block = part / strips;
    const int64_t strip = part % strips;
    const auto start = [&](int64_t index) { return std::min(tiling.rows, tiles * index / blocks * tiling.tile_rows); };
    body({start(block), start(block + 1)}, share(tiling.panels, strip, strips));
  });
}

}  // namespace serrate::kernels
#endif
