// Puts the weights of an integer convolution in its kernel's order.

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "kernels/copy.h"
#include "kernels/quantized/byte_tile.h"
#include "kernels/quantized/integer_convolution.h"

namespace serrate::kernels {
namespace {

/// Unsigned weights and their zero points both move down by 128.
int32_t signed_weight(const Strided& weights, int64_t filter, int64_t channel, int64_t tap) {
  const uint8_t byte =
      weights.as<uint8_t>()[filter * weights.strides[0] + channel * weights.strides[1] + tap * weights.strides[2]];
  return (weights.dtype == DType::uint8 ? byte : byte ^ top_bit) - top_bit;
}

}  // namespace

IntegerFilters::IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros, bool pairs)
    : is_depthwise_(shape.groups > 1 && shape.in_channels == 1 && shape.out_channels == 1),
      channels_(shape.in_channels),
      segment_taps_(shape.groups == 1 && shape.axes[2].dilation == 1 ? std::max<int64_t>(shape.axes[2].taps, 1) : 1),
      zeros_(weights.shape[0]),
      sums_(weights.shape[0]) {
  if (!zeros_.empty()) {
    copy(contiguous(zeros_.data(), DType::int32, Dims{weights.shape[0]}),
         contiguous(zeros.data, zeros.dtype, Dims{element_count(zeros.shape)}));
  }
  for (int32_t& zero : zeros_) zero -= weights.dtype == DType::uint8 ? top_bit : 0;
  const bool has_zeros = std::ranges::any_of(zeros_, [](int32_t zero) { return zero != 0; });
  zeros_.resize(zeros_.size() + filter_padding);
  // Depthwise pairs are int16, which have room for a weight less its zero point.
  kernel_ = &byte_kernel(pairs || (is_depthwise_ && has_zeros));
  segment_words_ = divide_up(segment_taps_ * channels_, kernel_->group);
  words_ = is_depthwise_ ? divide_up(shape.taps(), kernel_->group) : shape.taps() / segment_taps_ * segment_words_;

  plan_panels(shape);
  weights_ = allocate(size_);
  std::memset(weights_.get(), 0, size_);
  for (const Panel& panel : panels_) is_depthwise_ ? pack_depthwise(panel, weights) : pack(panel, weights);
  if (is_depthwise_ || !has_zeros) return;
  ones_.resize(words_ * kernel_->lanes * kernel_->group);
  for (int64_t channel = 0; channel < channels_; ++channel) {
    for (int64_t tap = 0; tap < shape.taps(); ++tap) {
      const int64_t element = element_of(channel, tap);
      ones_[element / kernel_->group * kernel_->lanes * kernel_->group + element % kernel_->group] = 1;
    }
  }
}

void IntegerFilters::plan_panels(const Convolution& shape) {
  const int64_t lanes = kernel_->lanes;
  if (is_depthwise_) {
    for (int64_t first = 0; first < shape.groups; first += 4 * lanes) {
      panels_.push_back({0, {first, std::min(first + 4 * lanes, shape.groups)}, size_});
      size_ += words_ * 4 * lanes * int64_t{sizeof(int32_t)};
    }
    return;
  }
  // Six vectors become three and three, which keeps the multipliers busier than four and two.
  const int64_t vectors = divide_up(shape.out_channels, lanes);
  const int64_t count = divide_up(vectors, kernel_->vectors);
  for (int64_t index = 0; index < shape.groups * count; ++index) {
    const Interval part = share(vectors, index % count, count);
    const int64_t first = index / count * shape.out_channels;
    const Interval filters{first + part.begin * lanes, first + std::min(part.end * lanes, shape.out_channels)};
    panels_.push_back({index / count, filters, size_});
    size_ += checked_multiply(words_, part.size() * lanes * kernel_->group);
  }
}

int64_t IntegerFilters::element_of(int64_t channel, int64_t tap) const {
  return tap / segment_taps_ * segment_words_ * kernel_->group + tap % segment_taps_ * channels_ + channel;
}

void IntegerFilters::pack(const Panel& panel, const Strided& given) {
  const Strided weights = given;
  const Interval filters = panel.filters;
  const int64_t group = kernel_->group;
  const int64_t row_bytes = round_up(filters.size(), kernel_->lanes) * group;
  for (int64_t channel = 0; channel < channels_; ++channel) {
    for (int64_t tap = 0; tap < weights.shape[2]; ++tap) {
      const int64_t element = element_of(channel, tap);
      int8_t* __restrict row =
          reinterpret_cast<int8_t*>(weights_.get()) + panel.start + element / group * row_bytes + element % group;
      for (int64_t filter = filters.begin; filter < filters.end; ++filter) {
        const int32_t weight = signed_weight(weights, filter, channel, tap);
        row[(filter - filters.begin) * group] = static_cast<int8_t>(weight);
        sums_[filter] += weight - zeros_[filter];
      }
    }
  }
}

void IntegerFilters::pack_depthwise(const Panel& panel, const Strided& weights) {
  const int64_t group = kernel_->group;
  std::byte* const start = weights_.get() + panel.start;
  for (int64_t filter = panel.filters.begin; filter < panel.filters.end; ++filter) {
    for (int64_t tap = 0; tap < weights.shape[2]; ++tap) {
      const int32_t weight = signed_weight(weights, filter, 0, tap) - zeros_[filter];
      const int64_t word = tap / group * 4 * kernel_->lanes + kernel_->depthwise_place(filter - panel.filters.begin);
      if (group == 2) {
        reinterpret_cast<int16_t*>(start)[word * group + tap % group] = static_cast<int16_t>(weight);
      } else {
        reinterpret_cast<int8_t*>(start)[word * group + tap % group] = static_cast<int8_t>(weight);
      }
      sums_[filter] += weight;
    }
  }
}

}  // namespace serrate::kernels
