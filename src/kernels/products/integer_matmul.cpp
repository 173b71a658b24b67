#include "kernels/products/integer_matmul.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/copy.h"
#include "kernels/elementwise/quantize.h"
#include "kernels/products/matmul.h"
#include "kernels/products/panel.h"

namespace serrate::kernels {
namespace {

/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 20;
/// A block of rows stays in the second-level cache while the panels pass.
constexpr int64_t block_bytes = 256 << 10;

// Flipping the top bit of a byte changes its signedness, and moves it by 128. Its zero point moves with it.
constexpr uint8_t top_bit = 128;

/// The left side of a product as unsigned elements in whole words, with what each row needs for the zero points.
class LeftSide {
 public:
  LeftSide(const Strided& x, const Strided& zeros, int64_t group, bool needs_sums)
      : zeros_(x.shape[0]), sums_(needs_sums ? x.shape[0] : 0), words_(x.as<uint8_t>()) {
    const int64_t depth = x.shape[1];
    const uint8_t flip = x.dtype == DType::int8 ? top_bit : 0;
    const int64_t zero_step = element_count(zeros.shape) > 1 ? 1 : 0;
    for (int64_t row = 0; row < x.shape[0]; ++row) zeros_[row] = zeros.as<uint8_t>()[row * zero_step] ^ flip;
    for (int64_t row = 0; row < std::ssize(sums_); ++row) {
      uint32_t sum = 0;
      for (int64_t k = 0; k < depth; ++k) sum += words_[row * depth + k] ^ flip;
      sums_[row] = static_cast<int32_t>(sum - depth * zeros_[row]);
    }
    if (group == 2) {
      rewrite<int16_t>(x, round_up(depth, group), flip);
    } else if (flip != 0 || depth % group != 0) {
      rewrite<uint8_t>(x, round_up(depth, group), flip);
    }
  }

  const uint8_t* words() const { return words_; }
  const int32_t* zeros() const { return zeros_.data(); }
  const int32_t* sums() const { return sums_.data(); }

 private:
  template <class Element>
  void rewrite(const Strided& x, int64_t padded, uint8_t flip) {
    const int64_t depth = x.shape[1];
    memory_ = allocate(checked_multiply(x.shape[0], padded * int64_t{sizeof(Element)}));
    for (int64_t row = 0; row < x.shape[0]; ++row) {
      Element* __restrict target = reinterpret_cast<Element*>(memory_.get()) + row * padded;
      const uint8_t* source = x.as<uint8_t>() + row * depth;
      for (int64_t k = 0; k < depth; ++k) target[k] = static_cast<Element>(source[k] ^ flip);
      std::fill(target + depth, target + padded, 0);
    }
    words_ = reinterpret_cast<const uint8_t*>(memory_.get());
  }

  std::vector<int32_t> zeros_;
  std::vector<int32_t> sums_;
  Bytes memory_;
  const uint8_t* words_;
};

/// Matrix `index` of the result's stack, from an operand that broadcasts to it.
Strided matrix_of(const Strided& operand, const Dims& result_shape, int64_t index) {
  const std::span<const int64_t> shape = operand.shape;
  return contiguous(operand.data + matrix_offset(operand, result_shape, index) * itemsize(operand.dtype), operand.dtype,
                    shape.last(std::min<size_t>(shape.size(), 2)));
}

}  // namespace

PreparedIntegers::PreparedIntegers(const Strided& weights, const Strided& zeros, const IntegerKernel& kernel)
    : kernel_(&kernel),
      depth_(weights.shape[0]),
      columns_(weights.shape[1]),
      words_(divide_up(depth_, kernel.group)),
      stored_words_(round_up(words_, kernel.word_step)),
      panels_(divide_up(columns_, kernel.width)),
      data_(allocate(checked_multiply(stored_words_ * panels_, kernel.width * int64_t{sizeof(int32_t)}))),
      sums_(panels_ * kernel.width),
      zeros_(sums_.size()) {
  const int32_t offset = weights.dtype == DType::uint8 ? top_bit : 0;
  copy(contiguous(zeros_.data(), DType::int32, Dims{1, columns_}), zeros);
  for (int64_t column = 0; column < columns_; ++column) zeros_[column] -= offset;
  has_zeros_ = std::any_of(zeros_.begin(), zeros_.end(), [](int32_t zero) { return zero != 0; });
  std::memset(data_.get(), 0, stored_words_ * panels_ * kernel.width * sizeof(int32_t));
  kernel.group == 2 ? prepare<int16_t>(weights, offset) : prepare<int8_t>(weights, offset);
}

template <class Element>
void PreparedIntegers::prepare(const Strided& weights, int32_t offset) {
  constexpr int64_t group = sizeof(int32_t) / sizeof(Element);
  const int64_t width = kernel_->width;
  for (int64_t first = 0; first < columns_; first += width) {
    const int64_t count = std::min(width, columns_ - first);
    auto* __restrict sums = reinterpret_cast<uint32_t*>(&sums_[first]);
    for (int64_t k = 0; k < depth_; ++k) {
      const uint8_t* source = weights.as<uint8_t>() + k * columns_ + first;
      Element* __restrict target =
          reinterpret_cast<Element*>(data_.get()) + (first * stored_words_ + k / group * width) * group + k % group;
      for (int64_t column = 0; column < count; ++column) {
        const int32_t value = (source[column] ^ offset ^ top_bit) - top_bit;
        target[column * group] = static_cast<Element>(value);
        sums[column] += value;
      }
    }
  }
}

const int32_t* PreparedIntegers::panel(int64_t index) const {
  return reinterpret_cast<const int32_t*>(data_.get()) + index * kernel_->width * stored_words_;
}

void PreparedIntegers::multiply(std::byte* out, const Strided& x, const Strided& zeros, const ProductScales& scales,
                                const Epilogue& epilogue, const float* residual) const {
  if (x.shape[0] == 0 || columns_ == 0) return;
  const LeftSide left(x, zeros, kernel_->group, has_zeros_);
  multiply(out, IntegerRows{x.shape[0], left.words(), left.zeros(), left.sums(), scales.rows}, scales, epilogue,
           residual);
}

void PreparedIntegers::multiply(std::byte* out, const IntegerRows& x, const ProductScales& scales,
                                const Epilogue& epilogue, const float* residual) const {
  const int64_t rows = x.count;
  if (rows == 0 || columns_ == 0) return;
  const auto from = [](const float* start, int64_t offset) { return start != nullptr ? start + offset : nullptr; };
  const int64_t row_bytes = words_ * int64_t{sizeof(int32_t)};
  const Tiling tiling{.rows = rows,
                      .tile_rows = kernel_->rows,
                      .block_rows = block_bytes / (row_bytes + 1),
                      .panels = panels_,
                      .threads = rows * depth_ * columns_ / thread_work};
  for_each_block(tiling, [&](Interval block, Interval panels) {
    for (int64_t index = panels.begin; index < panels.end; ++index) {
      const int64_t column = index * kernel_->width;
      const int64_t place = block.begin * columns_ + column;
      kernel_->multiply({.rows = block.end - block.begin,
                         .columns = std::min(kernel_->width, columns_ - column),
                         .words = words_,
                         .a = x.words + block.begin * row_bytes,
                         .b = panel(index),
                         .upcoming = index + 1 < panels.end ? panel(index + 1) : nullptr,
                         .row_zeros = x.zeros + block.begin,
                         .column_sums = &sums_[column],
                         .column_zeros = &zeros_[column],
                         .row_sums = has_zeros_ ? x.sums + block.begin : nullptr,
                         .out = out + place * sizeof(int32_t),
                         .out_stride = columns_,
                         .scale = scales.all,
                         .column_scales = from(scales.columns, column),
                         .row_scales = from(x.scales, block.begin),
                         .bias = epilogue.shift.empty() ? nullptr : &epilogue.shift[column],
                         .addend = from(residual, place),
                         .activation = RowActivation(epilogue, column)});
    }
  });
}

void PreparedIntegers::multiply_step(void* out, const void* x, int64_t rows, const float* scales, int64_t step) const {
  std::vector<uint8_t> bytes(rows * depth_);
  const auto [scale, zero] = quantize_by_range(bytes.data(), static_cast<const float*>(x), rows * depth_);
  const LeftSide left(contiguous(bytes.data(), DType::uint8, Dims{rows, depth_}), contiguous(&zero, DType::uint8, {}),
                      kernel_->group, has_zeros_);
  if (rows * depth_ * columns_ >= 2 * thread_work) {
    return multiply(static_cast<std::byte*>(out), IntegerRows{rows, left.words(), left.zeros(), left.sums()},
                    {scale, scales}, {}, nullptr);
  }
  IntegerPanelProduct product{.rows = rows,
                              .words = words_,
                              .a = left.words(),
                              .row_zeros = left.zeros(),
                              .row_sums = has_zeros_ ? left.sums() : nullptr,
                              .out_stride = columns_,
                              .scale = scale};
  for (int64_t done = 0; done < panels_; ++done) {
    // Each step starts with the panels that the last one left in the cache.
    const int64_t index = step % 2 == 0 ? done : panels_ - 1 - done;
    const int64_t column = index * kernel_->width;
    product.columns = std::min(kernel_->width, columns_ - column);
    product.b = panel(index);
    product.column_sums = &sums_[column];
    product.column_zeros = &zeros_[column];
    product.column_scales = scales + column;
    product.out = static_cast<float*>(out) + column;
    kernel_->multiply(product);
  }
}

void integer_matmul(const Strided& out, const Strided& a, const Strided& b, const Strided& a_zeros,
                    const Strided& b_zeros) {
  if (element_count(out.shape) == 0) return;
  const int64_t size = out.shape[out.shape.size() - 2] * out.shape.back();
  const int64_t grain = thread_work / (size * a.shape.back() + 1);
  parallel_for(element_count(out.shape) / size, grain, [&](int64_t begin, int64_t end) {
    std::optional<PreparedIntegers> prepared;
    std::pair<const std::byte*, const std::byte*> source;
    for (int64_t index = begin; index < end; ++index) {
      const auto part = [&](const Strided& operand) { return matrix_of(operand, out.shape, index); };
      const Strided right = part(b);
      const Strided zeros = part(b_zeros);
      if (!prepared || source.first != right.data || source.second != zeros.data) prepared.emplace(right, zeros);
      source = {right.data, zeros.data};
      prepared->multiply(part(out).data, part(a), part(a_zeros));
    }
  });
}

}  // namespace serrate::kernels
