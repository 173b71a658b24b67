#include "kernels/products/linear.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "kernels/copy.h"
#include "kernels/products/panel.h"

namespace serrate::kernels {
namespace {

// A block of rows and the panel that they meet stay in the second-level cache together.
constexpr int64_t deepest_slab = 512;
constexpr int64_t block_floats = 96 << 10;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 18;

}  // namespace

PreparedMatrix::PreparedMatrix(const Strided& weights)
    : kernel_(&panel_kernel()),
      depth_(weights.shape[0]),
      columns_(weights.shape[1]),
      panels_(divide_up(columns_, kernel_->width)),
      slab_(divide_up(depth_, divide_up(depth_, deepest_slab))),
      data_(allocate(checked_multiply(depth_ * panels_, kernel_->width * int64_t{sizeof(float)}))) {
  const int64_t width = kernel_->width;
  for (int64_t first = 0; first < depth_; first += slab_) {
    for (int64_t index = 0; index < panels_; ++index) {
      const Dims shape = {std::min(slab_, depth_ - first), std::min(width, columns_ - index * width)};
      auto* target = reinterpret_cast<std::byte*>(panel(first, index));
      if (shape[1] < width) std::memset(target, 0, shape[0] * width * sizeof(float));
      float* source = weights.as<float>() + first * weights.strides[0] + index * width * weights.strides[1];
      copy({target, DType::float32, shape, {width, 1}},
           {reinterpret_cast<std::byte*>(source), DType::float32, shape, weights.strides});
    }
  }
}

float* PreparedMatrix::panel(int64_t first_depth, int64_t index) const {
  const int64_t rows_before = first_depth * panels_ + index * std::min(slab_, depth_ - first_depth);
  return reinterpret_cast<float*>(data_.get()) + rows_before * kernel_->width;
}

void PreparedMatrix::multiply_block(const LayerData& data, Interval rows, Interval panels,
                                    const Epilogue& epilogue) const {
  const int64_t width = kernel_->width;
  for (int64_t first = 0; first < depth_; first += slab_) {
    const bool is_last = first + slab_ >= depth_;
    for (int64_t index = panels.begin; index < panels.end; ++index) {
      const int64_t place = rows.begin * columns_ + index * width;
      PanelProduct product{.rows = rows.size(),
                           .columns = std::min(width, columns_ - index * width),
                           .depth = std::min(slab_, depth_ - first),
                           .a = data.x + rows.begin * depth_ + first,
                           .a_stride = depth_,
                           .b = panel(first, index),
                           .b_stride = width,
                           .out = data.out + place,
                           .out_stride = columns_,
                           .addend = data.out + place,
                           .activation = is_last ? RowActivation(epilogue, index * width) : RowActivation()};
      if (first == 0) {
        product.bias = epilogue.shift.empty() ? nullptr : &epilogue.shift[index * width];
        product.addend = data.residual != nullptr ? data.residual + place : nullptr;
      }
      const bool wraps = index + 1 == panels.end;
      product.upcoming = wraps ? panel(is_last ? 0 : first + slab_, panels.begin) : panel(first, index + 1);
      product.upcoming_count = wraps && is_last ? 0 : product.depth * width;
      kernel_->multiply(product);
    }
  }
}

void PreparedMatrix::multiply(const LayerData& data, int64_t rows, const Epilogue& epilogue) const {
  if (rows == 0) return;
  const Tiling tiling{.rows = rows,
                      .tile_rows = kernel_->rows,
                      .block_rows = block_floats / slab_,
                      .panels = panels_,
                      .threads = rows * depth_ * columns_ / thread_work};
  for_each_block(tiling, [&](Interval block, Interval panels) { multiply_block(data, block, panels, epilogue); });
}

}  // namespace serrate::kernels
