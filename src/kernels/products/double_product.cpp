#include "kernels/products/double_product.h"

#include <algorithm>
#include <array>

#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/products/double_product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::ScalableTag<double>;

constexpr int64_t lanes = hn::MaxLanes(Tag());
/// The sums of a tile fill three quarters of the registers, and its panel of `b` fits the first cache.
constexpr int tile_rows = 6;
constexpr int tile_vectors = lanes == 8 ? 4 : 2;
constexpr int64_t tile_width = tile_vectors * lanes;
constexpr int64_t panel_depth = 128;
/// So many rows of `a` stay in the second cache while the panels pass.
constexpr int64_t block_rows = 40 * tile_rows;

using TileSums = std::array<double, tile_rows * tile_width>;

HWY_INLINE void multiply_tile(TileSums& out, const std::array<const double*, tile_rows>& a, const double* panel,
                              int64_t depth) {
  hn::Vec<Tag> sums[tile_rows][tile_vectors];
  SERRATE_UNROLL for (auto& row : sums) { SERRATE_UNROLL for (auto& sum : row) sum = hn::Zero(Tag()); }
  for (int64_t k = 0; k < depth; ++k, panel += tile_width) {
    SERRATE_UNROLL for (int row = 0; row < tile_rows; ++row) {
      const auto factor = hn::Set(Tag(), a[row][k]);
      SERRATE_UNROLL for (int v = 0; v < tile_vectors; ++v) {
        sums[row][v] = hn::MulAdd(factor, hn::Load(Tag(), panel + v * lanes), sums[row][v]);
      }
    }
  }
  SERRATE_UNROLL for (int row = 0; row < tile_rows; ++row) {
    SERRATE_UNROLL for (int v = 0; v < tile_vectors; ++v) {
      hn::StoreU(sums[row][v], Tag(), &out[row * tile_width + v * lanes]);
    }
  }
}

/// Adds the product of some rows of `a`, which are `a_step` apart, and a panel to `width` columns of `out`.
void add_product(double* out, int64_t out_step, int64_t width, const double* a, int64_t a_step, int64_t rows,
                 const double* panel, int64_t depth) {
  for (int64_t first = 0; first < rows; first += tile_rows) {
    // Spare rows repeat the last one.
    std::array<const double*, tile_rows> starts;
    for (int row = 0; row < tile_rows; ++row) starts[row] = a + std::min(first + row, rows - 1) * a_step;
    TileSums sums;
    multiply_tile(sums, starts, panel, depth);
    for (int64_t row = 0; row < std::min<int64_t>(tile_rows, rows - first); ++row) {
      for (int64_t k = 0; k < width; ++k) out[(first + row) * out_step + k] += sums[row * tile_width + k];
    }
  }
}

}  // namespace

void multiply_by_panels(double* out, const double* a, const double* b, int64_t rows, int64_t depth, int64_t columns) {
  std::fill_n(out, rows * columns, 0.0);
  HWY_ALIGN std::array<double, panel_depth * tile_width> panel;
  for (int64_t row = 0; row < rows; row += block_rows) {
    for (int64_t done = 0; done < depth; done += panel_depth) {
      const int64_t deep = std::min(panel_depth, depth - done);
      for (int64_t column = 0; column < columns; column += tile_width) {
        const int64_t width = std::min(tile_width, columns - column);
        if (width < tile_width) std::fill_n(panel.data(), deep * tile_width, 0.0);
        for (int64_t k = 0; k < deep; ++k)
          std::copy_n(b + (done + k) * columns + column, width, &panel[k * tile_width]);
        add_product(out + row * columns + column, columns, width, a + row * depth + done, depth,
                    std::min(block_rows, rows - row), panel.data(), deep);
      }
    }
  }
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(multiply_by_panels);

void multiply_doubles(double* out, const double* a, const double* b, int64_t rows, int64_t depth, int64_t columns) {
  HWY_DYNAMIC_DISPATCH(multiply_by_panels)(out, a, b, rows, depth, columns);
}

}  // namespace serrate::kernels
#endif
