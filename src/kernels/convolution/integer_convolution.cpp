#include "kernels/convolution/integer_convolution.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/intervals.h"

namespace serrate::kernels {
namespace {

/// The places of the result whose patches exist at a time.
constexpr int64_t block_places = 96;
/// Multiplications that are worth a thread.
constexpr int64_t thread_work = 1 << 20;

/// Writes what one place of the result sees of a group, as (taps, channels). `x` has its channels last.
std::byte* write_patch(std::byte* out, const Convolution& shape, const std::byte* x, int64_t place, std::byte zero) {
  const auto& [depth, height, width] = shape.axes;
  const auto reached = [](const ConvolutionAxis& axis, int64_t window, int64_t tap) {
    const int64_t index = window * axis.stride + tap * axis.dilation - axis.before;
    return index < axis.in ? index : -1;
  };
  const int64_t channels = shape.in_channels;
  const std::array<int64_t, 3> window = {place / width.out / height.out, place / width.out % height.out,
                                         place % width.out};
  for (int64_t i = 0; i < depth.taps; ++i) {
    const int64_t plane = reached(depth, window[0], i);
    for (int64_t j = 0; j < height.taps; ++j) {
      const int64_t row = reached(height, window[1], j);
      for (int64_t k = 0; k < width.taps; ++k, out += channels) {
        const int64_t column = reached(width, window[2], k);
        if (plane < 0 || row < 0 || column < 0) {
          std::fill_n(out, channels, zero);
        } else {
          std::memcpy(out, x + ((plane * height.in + row) * width.in + column) * channels, channels);
        }
      }
    }
  }
  return out;
}

/// A copy of row-major (count, rows, columns) as (count, columns, rows).
Bytes transposed(const Strided& x, int64_t count, int64_t rows, int64_t columns) {
  const Dims shape = {count, columns, rows};
  Bytes memory = allocate(element_count(shape));
  copy(contiguous(memory.get(), x.dtype, shape), {x.data, x.dtype, shape, {rows * columns, 1, columns}});
  return memory;
}

}  // namespace

IntegerFilters::IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros) {
  const int64_t filters = shape.out_channels;
  const int64_t depth = shape.in_channels * shape.taps();
  if (filters == 0) return;
  const Bytes matrix = allocate(depth * filters);
  const bool has_one_zero = element_count(zeros.shape) == 1;
  for (int64_t group = 0; group < shape.groups; ++group) {
    const Dims lengths = {shape.taps(), shape.in_channels, filters};
    copy(contiguous(matrix.get(), weights.dtype, lengths),
         {weights.data + group * filters * depth, weights.dtype, lengths, {1, shape.taps(), depth}});
    groups_.emplace_back(
        contiguous(matrix.get(), weights.dtype, Dims{depth, filters}),
        contiguous(zeros.data + (has_one_zero ? 0 : group * filters), zeros.dtype, Dims{has_one_zero ? 1 : filters}));
  }
}

void IntegerFilters::convolve(const Convolution& shape, const Strided& out, const Strided& x,
                              const Strided& zero) const {
  if (element_count(out.shape) == 0) return;
  const int64_t images = shape.batch * shape.groups;
  const int64_t places = shape.out_places();
  const int64_t filters = shape.out_channels;
  const int64_t depth = shape.in_channels * shape.taps();
  const Bytes channels_last = transposed(x, images, shape.in_channels, shape.in_places());
  const int64_t blocks = divide_up(places, block_places);
  parallel_for(images * blocks, thread_work / (block_places * depth * filters + 1), [&](int64_t begin, int64_t end) {
    const Bytes patches = allocate(checked_multiply(block_places, depth));
    const Bytes sums = allocate(block_places * filters * int64_t{sizeof(int32_t)});
    for (int64_t item = begin; item < end; ++item) {
      const int64_t image = item / blocks;
      const int64_t first = item % blocks * block_places;
      const int64_t count = std::min(block_places, places - first);
      const std::byte* source = channels_last.get() + image * shape.in_places() * shape.in_channels;
      std::byte* next = patches.get();
      for (int64_t place = first; place < first + count; ++place)
        next = write_patch(next, shape, source, place, *zero.data);
      groups_[image % shape.groups].multiply(sums.get(), contiguous(patches.get(), x.dtype, Dims{count, depth}), zero);
      copy({out.data + (image * filters * places + first) * sizeof(int32_t),
            DType::int32,
            {filters, count},
            {places, 1}},
           {sums.get(), DType::int32, {filters, count}, {1, filters}});
    }
  });
}

}  // namespace serrate::kernels
