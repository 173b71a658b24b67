#include "kernels/convolution/integer_convolution.h"

#include <algorithm>
#include <cstring>

#include "base/fail.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/convolution/word_tile.h"
#include "kernels/copy.h"
#include "kernels/products/panel.h"

namespace serrate::kernels {
namespace {

/// The words to multiply, or to fill, that are worth a thread.
constexpr int64_t thread_work = 1 << 18;
constexpr int64_t thread_words = 1 << 13;
/// The weights of a block of filters stay in the second-level cache while the panels pass.
constexpr int64_t block_words = 64 << 10;

// Flipping the top bit of a byte changes its signedness, and moves it by 128. Its zero point moves with it.
constexpr uint8_t top_bit = 128;

/// From one element, or one for each filter. Zeros if there are none.
template <class T>
std::vector<T> for_each_filter(const Strided& values, int64_t filters) {
  std::vector<T> each(filters);
  if (values.data == nullptr || filters == 0) return each;
  copy(contiguous(each.data(), dtype_of<T>(), Dims{filters}),
       contiguous(values.data, values.dtype, Dims{element_count(values.shape)}));
  return each;
}

}  // namespace

IntegerFilters::IntegerFilters(const Convolution& shape, const Strided& weights, const Strided& zeros, bool pairs)
    : kernel_(&word_kernel(pairs)),
      filters_(shape.groups * shape.out_channels),
      words_(filters_ == 0 ? 0 : divide_up(shape.in_channels, kernel_->group) * shape.taps()),
      weights_((filters_ + kernel_->rows) * words_),
      zeros_(for_each_filter<int32_t>(zeros, filters_)),
      sums_(filters_) {
  for (int32_t& zero : zeros_) zero -= weights.dtype == DType::uint8 ? top_bit : 0;
  has_zeros_ = std::any_of(zeros_.begin(), zeros_.end(), [](int32_t zero) { return zero != 0; });
  if (words_ > 0) kernel_->group == 2 ? prepare<int16_t>(shape, weights) : prepare<int8_t>(shape, weights);
}

template <class Element>
void IntegerFilters::prepare(const Convolution& shape, const Strided& weights) {
  constexpr int64_t group = sizeof(int32_t) / sizeof(Element);
  const int32_t flip = weights.dtype == DType::uint8 ? 0 : top_bit;
  const int64_t taps = shape.taps();
  const uint8_t* source = weights.as<uint8_t>();
  std::vector<Element> row(words_ * group);
  for (int64_t filter = 0; filter <= filters_; ++filter) {
    for (int64_t channel = 0; channel < shape.in_channels; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int32_t value = filter < filters_ ? (*source++ ^ flip) - top_bit : 1;
        row[(channel / group * taps + tap) * group + channel % group] = static_cast<Element>(value);
        if (filter < filters_) sums_[filter] += value - zeros_[filter];
      }
    }
    std::memcpy(&weights_[filter * words_], row.data(), words_ * sizeof(int32_t));
  }
}

/// One call. An image is one group of one sample.
class IntegerFilters::Run {
 public:
  Run(const IntegerFilters& prepared, const Convolution& shape, const Strided& out, const Strided& x,
      const Strided& zero, const Requantization& requantization)
      : prepared_(prepared),
        kernel_(*prepared.kernel_),
        shape_(shape),
        out_(out),
        layout_(shape, kernel_.group, kernel_.lanes, kernel_.vectors),
        input_{.first = x.as<uint8_t>(),
               .stride = shape.in_places(),
               .limit = x.as<uint8_t>() + element_count(x.shape),
               .flip = x.dtype == DType::int8 ? top_bit : uint8_t{0},
               .padding = *zero.as<uint8_t>()},
        addends_(for_each_filter<int32_t>(requantization.bias, prepared.filters_)) {
    const uint32_t unsigned_zero = input_.padding ^ input_.flip;
    for (size_t filter = 0; filter < addends_.size(); ++filter) {
      addends_[filter] = static_cast<int32_t>(addends_[filter] - unsigned_zero * prepared.sums_[filter]);
    }
    if (requantization.zero.data == nullptr) return;
    factors_ = for_each_filter<float>(requantization.factors, prepared.filters_);
    out_zero_ = for_each_filter<int32_t>(requantization.zero, 1)[0];
  }

  int64_t image_work() const { return shape_.out_places() * shape_.out_channels * (prepared_.words_ + 1); }

  void convolve(Interval images) const {
    const Bytes memory =
        allocate(checked_multiply(layout_.planes(), layout_.plane_stride() * int64_t{sizeof(int32_t)}));
    for (int64_t image = images.begin; image < images.end; ++image) {
      fill(reinterpret_cast<int32_t*>(memory.get()), image);
      multiply(reinterpret_cast<int32_t*>(memory.get()), image);
    }
  }

 private:
  void fill(int32_t* words, int64_t image) const {
    const auto phases = std::ssize(layout_.phases());
    parallel_for(layout_.planes(), thread_words / layout_.plane_stride(), [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t first = plane / phases * kernel_.group;
        WordChannels channels = input_;
        channels.first += (image * shape_.in_channels + first) * channels.stride;
        channels.count = std::min(kernel_.group, shape_.in_channels - first);
        kernel_.fill_plane(words + plane * layout_.plane_stride(), layout_.phases()[plane % phases], channels);
      }
    });
  }

  void multiply(const int32_t* words, int64_t image) const {
    const int64_t first = image % shape_.groups * shape_.out_channels;
    const int64_t places = shape_.out_places();
    const Tiling tiling{.rows = shape_.out_channels,
                        .tile_rows = kernel_.rows,
                        .block_rows = block_words / (prepared_.words_ + 1),
                        .panels = layout_.panels(),
                        .threads = image_work() / thread_work};
    for_each_block(tiling, [&](Interval filters, Interval panels) {
      WordProduct product{.filters = {first + filters.begin, first + filters.end},
                          .image = words,
                          .offsets = layout_.offsets(),
                          .weights = prepared_.weights_.data(),
                          .addends = addends_.data(),
                          .weight_zeros = prepared_.has_zeros_ ? prepared_.zeros_.data() : nullptr,
                          .ones = prepared_.weights_.data() + prepared_.filters_ * prepared_.words_,
                          .out = out_.data + (image * shape_.out_channels - first) * places * itemsize(out_.dtype),
                          .places = places,
                          .factors = factors_.empty() ? nullptr : factors_.data(),
                          .zero = out_zero_,
                          .lowest = out_.dtype == DType::int8 ? -top_bit : 0};
      for (int64_t index = panels.begin; index < panels.end; ++index) {
        product.panel = layout_.panel(index);
        kernel_.multiply(product);
      }
    });
  }

  const IntegerFilters& prepared_;
  const WordKernel& kernel_;
  const Convolution& shape_;
  const Strided& out_;
  WordImage layout_;
  WordChannels input_;
  /// The bias, less what the input's zero point adds to each sum.
  std::vector<int32_t> addends_;
  std::vector<float> factors_;
  int out_zero_ = 0;
};

void IntegerFilters::convolve(const Convolution& shape, const Strided& out, const Strided& x, const Strided& zero,
                              const Requantization& requantization) const {
  if (element_count(out.shape) == 0) return;
  const Run run(*this, shape, out, x, zero, requantization);
  const int64_t images = shape.batch * shape.groups;
  // Many images share out the threads, and a few take them all in turn.
  const int64_t grain = images >= int64_t{4} * available_threads() ? thread_work / run.image_work() : images;
  parallel_for(images, grain, [&](int64_t begin, int64_t end) { run.convolve({begin, end}); });
}

}  // namespace serrate::kernels
