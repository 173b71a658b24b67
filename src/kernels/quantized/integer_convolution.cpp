#include "kernels/quantized/integer_convolution.h"

#include <algorithm>
#include <numeric>

#include "base/fail.h"
#include "base/parallel.h"
#include "base/types.h"
#include "kernels/convolution/receptive_fields.h"
#include "kernels/copy.h"
#include "kernels/epilogue.h"
#include "kernels/quantized/byte_tile.h"
#include "kernels/quantized/input_blocks.h"

namespace serrate::kernels {
namespace {

/// Vectors to multiply that are worth a thread. Writing one result costs about as much as `words_for_result`.
constexpr double thread_work = 1 << 15;
constexpr int64_t words_for_result = 6;
/// A block's input and its results stay in the second-level cache while the panels pass. Each block reads all the
/// weights, so larger ones get larger blocks.
constexpr int64_t least_block_bytes = 64 << 10;
constexpr int64_t most_block_bytes = 256 << 10;
constexpr int64_t least_block_places = 48;

/// A row-major array of (batch, channels, places), seen with the channels last.
Strided seen_channels_last(const Strided& x, int64_t channels, int64_t places) {
  return {x.data, x.dtype, {x.shape[0], places, channels}, {channels * places, 1, places}};
}

/// A row-major block of the same shape, which `memory` keeps.
Strided allocate_like(const Strided& x, Bytes& memory) {
  memory = allocate(element_count(x.shape) * itemsize(x.dtype));
  return contiguous(memory.get(), x.dtype, x.shape);
}

}  // namespace

/// One call. Its items are the blocks, each times some *strips* of panels.
class IntegerFilters::Run {
 public:
  Run(const IntegerFilters& prepared, const Convolution& shape, const IntegerLayerData& data,
      const IntegerEpilogue& epilogue)
      : prepared_(prepared),
        kernel_(*prepared.kernel_),
        shape_(shape),
        data_(data),
        epilogue_(epilogue),
        filters_(shape.groups * shape.out_channels),
        places_(shape.batch * shape.out_places()),
        element_size_(prepared.is_depthwise_ || kernel_.group == 4 ? 1 : 2),
        threads_(count_threads()),
        blocks_(shape, count_block_places(), element_size_),
        strips_(std::min(std::ssize(prepared.panels_), threads_ / std::gcd(threads_, blocks_.count()))),
        input_{x_bytes(), nullptr, data.x.dtype == DType::int8 ? top_bit : uint8_t{0}},
        is_staged_(!is_pointwise(shape) || prepared.is_depthwise_ || input_.flip != 0 || element_size_ != 1 ||
                   shape.in_channels % kernel_.group != 0) {
    if (blocks_.count() >= 4 * threads_) strips_ = 1;
    list_offsets();
    spread_zero_points();
  }

  void convolve() const {
    const int64_t items = blocks_.count() * strips_;
    parallel_for(items, std::max<int64_t>(items / threads_, 1), [&](int64_t begin, int64_t end) {
      work({begin, end});
    });
  }

 private:
  /// One thread's memory.
  struct Scratch {
    Bytes staged;
    /// Float32 results that are yet to be quantised.
    Bytes floats;
    std::vector<int32_t> row_sums;
  };

  const uint8_t* x_bytes() const { return data_.x.as<uint8_t>(); }

  int64_t count_threads() const {
    const double vectors = static_cast<double>(places_) * static_cast<double>(divide_up(filters_, kernel_.lanes));
    const double work =
        vectors * static_cast<double>(prepared_.words_ * (prepared_.is_depthwise_ ? 3 : 1) + words_for_result);
    return static_cast<int64_t>(std::clamp<double>(work / thread_work, 1, available_threads()));
  }

  int64_t count_block_places() const {
    int64_t read = shape_.groups * shape_.in_channels * element_size_;
    for (const ConvolutionAxis& axis : shape_.axes) read *= std::min(axis.stride, axis.taps);
    const int64_t written = filters_ * itemsize(epilogue_.dtype);
    const int64_t fitting = std::clamp(prepared_.size_, least_block_bytes, most_block_bytes) / std::max(read, written);
    // Where the weights are most of the traffic, threads share out the panels, so that each is read once.
    const bool shares_places = places_ * std::max(read, written) > prepared_.size_;
    return std::max(shares_places ? std::min(fitting, divide_up(places_, threads_)) : fitting, least_block_places);
  }

  void list_offsets() {
    if (prepared_.is_depthwise_) {
      offsets_ = blocks_.taps();
      offsets_.resize(prepared_.words_ * kernel_.group);
      return;
    }
    offsets_.resize(prepared_.words_);
    const int64_t words = prepared_.segment_words_;
    for (int64_t first = 0, tap = 0; first < prepared_.words_; first += words, tap += prepared_.segment_taps_) {
      const int64_t start = blocks_.taps()[tap];
      for (int64_t word = 0; word < words; ++word) offsets_[first + word] = start + word * int64_t{sizeof(int32_t)};
    }
  }

  void spread_zero_points() {
    const uint8_t* zeros = data_.zero.as<uint8_t>();
    const int64_t count = element_count(data_.zero.shape);
    const int64_t channels = shape_.groups * shape_.in_channels / count;
    const int64_t filters = filters_ / count;
    padding_.resize(count * channels);
    input_.padding = padding_.data();
    addends_ = epilogue_.biases;
    addends_.resize(filters_ + filter_padding);
    for (int64_t index = 0; index < count; ++index) {
      std::fill_n(padding_.begin() + index * channels, channels, zeros[index]);
      const uint32_t zero = zeros[index] ^ input_.flip;
      for (int64_t filter = index * filters; filter < (index + 1) * filters; ++filter) {
        addends_[filter] = static_cast<int32_t>(addends_[filter] - zero * prepared_.sums_[filter]);
      }
    }
  }

  void work(Interval items) const {
    const auto most_places = std::ssize(blocks_.starts());
    Scratch scratch;
    // A word, or a depthwise panel, reads past the last channel. Its weights are 0 there.
    if (is_staged_) scratch.staged = allocate(blocks_.size() + filter_padding);
    if (epilogue_.then && epilogue_.dtype == DType::float32)
      scratch.floats = allocate(checked_multiply(most_places, filters_ * int64_t{sizeof(float)}));
    if (!prepared_.ones_.empty()) scratch.row_sums.resize(most_places);
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t block = item / strips_;
      if (is_staged_ && (item == items.begin || item % strips_ == 0))
        blocks_.stage(reinterpret_cast<uint8_t*>(scratch.staged.get()), block, input_);
      multiply(blocks_.places(block), share(std::ssize(prepared_.panels_), item % strips_, strips_), scratch);
    }
  }

  /// The element of a place and a filter, in an array that lies as the result does.
  std::byte* at(const Strided& array, int64_t place, int64_t filter) const {
    return array.data == nullptr ? nullptr : array.data + (place * filters_ + filter) * itemsize(array.dtype);
  }

  void multiply(Interval places, Interval panels, Scratch& scratch) const {
    const uint8_t* x = is_staged_ ? reinterpret_cast<uint8_t*>(scratch.staged.get())
                                  : x_bytes() + places.begin * shape_.groups * shape_.in_channels;
    std::byte* const out = scratch.floats ? scratch.floats.get() : at(data_.out, places.begin, 0);
    const auto starts = std::span(blocks_.starts()).first(places.size());
    for (int64_t index = panels.begin; index < panels.end; ++index) {
      const Panel& panel = prepared_.panels_[index];
      const int64_t first = panel.filters.begin;
      const uint8_t* channels =
          x + (prepared_.is_depthwise_ ? first : panel.group * shape_.in_channels * element_size_);
      PanelResults results = results_of(first);
      results.out = out + first * itemsize(epilogue_.dtype);
      if (!adds_residual_later()) results.residual = reinterpret_cast<float*>(at(data_.residual, places.begin, first));
      if (!scratch.row_sums.empty()) {
        if (index == panels.begin || first % shape_.out_channels == 0) sum_rows(channels, starts, scratch.row_sums);
        results.row_sums = scratch.row_sums.data();
      }
      const auto* weights = reinterpret_cast<const int8_t*>(prepared_.weights_.get()) + panel.start;
      (prepared_.is_depthwise_ ? kernel_.multiply_depthwise : kernel_.multiply)(
          {panel.filters.size(), channels, starts, offsets_, weights, results});
    }
    finish(out, places, {prepared_.panels_[panels.begin].filters.begin, prepared_.panels_[panels.end - 1].filters.end});
  }

  bool adds_residual_later() const {
    return epilogue_.then && epilogue_.then->function != ByteArithmetic::Function::copy;
  }

  PanelResults results_of(int64_t first) const {
    PanelResults results{.dtype = epilogue_.dtype,
                         .out = nullptr,
                         .stride = filters_,
                         .addends = &addends_[first],
                         .weight_zeros = &prepared_.zeros_[first]};
    if (epilogue_.dtype == DType::int32) return results;
    results.scale = data_.scale;
    results.factors = &epilogue_.factors[first];
    results.shifts = &epilogue_.shifts[first];
    // Slopes come before the clamp, which is then left to `finish`.
    const bool leaks = !epilogue_.floats->slopes.empty();
    results.low = leaks ? -std::numeric_limits<float>::infinity() : epilogue_.floats->low;
    results.high = leaks ? std::numeric_limits<float>::infinity() : epilogue_.floats->high;
    if (epilogue_.dtype == DType::float32) return results;
    results.lows = &epilogue_.lows[first];
    results.highs = &epilogue_.highs[first];
    results.zeros = &epilogue_.zeros[first];
    return results;
  }

  void sum_rows(const uint8_t* x, std::span<const int64_t> starts, std::vector<int32_t>& out) const {
    static constexpr std::array<int32_t, filter_padding> none{};
    const PanelResults sums{DType::int32, reinterpret_cast<std::byte*>(out.data()), 1, none.data()};
    kernel_.multiply({1, x, starts, offsets_, prepared_.ones_.data(), sums});
  }

  /// The steps that come after the tiles. `results` are those of the first place and of filter 0.
  void finish(std::byte* results, Interval places, Interval filters) const {
    const int64_t size = itemsize(epilogue_.dtype);
    results += filters.begin * size;
    const Epilogue* floats = epilogue_.floats;
    if (floats != nullptr && (!floats->slopes.empty() || floats->curve != Epilogue::Curve::none)) {
      const RowActivation activate(*floats, filters.begin);
      for (int64_t row = 0; row < places.size(); ++row)
        activate(reinterpret_cast<float*>(results) + row * filters_, filters.size());
    }
    if (!epilogue_.then) return;
    const bool is_one_run = filters.size() == filters_;
    Tile tile{.data = {at(data_.out, places.begin, filters.begin), results, results},
              .steps = {1, 1, 1},
              .jumps = {filters_ * itemsize(data_.out.dtype), filters_ * size, filters_ * size},
              .length = is_one_run ? places.size() * filters_ : filters.size(),
              .runs = is_one_run ? 1 : places.size()};
    if (adds_residual_later()) {
      tile.data[2 - epilogue_.position] = at(data_.residual, places.begin, filters.begin);
      tile.jumps[2 - epilogue_.position] = filters_ * itemsize(data_.residual.dtype);
    }
    (*epilogue_.then)(tile);
  }

  const IntegerFilters& prepared_;
  const ByteKernel& kernel_;
  const Convolution& shape_;
  const IntegerLayerData& data_;
  const IntegerEpilogue& epilogue_;
  int64_t filters_;
  int64_t places_;
  int64_t element_size_;
  int64_t threads_;
  InputBlocks blocks_;
  int64_t strips_;
  ByteImages input_;
  /// If not, the tiles read the input where it is.
  bool is_staged_;
  std::vector<int64_t> offsets_;
  std::vector<uint8_t> padding_;
  /// The bias, less what the input's zero point adds to each sum.
  std::vector<int32_t> addends_;
};

void IntegerFilters::convolve(const Convolution& shape, const IntegerLayerData& data,
                              const IntegerEpilogue& epilogue) const {
  if (element_count(data.out.shape) == 0) return;
  if (data.has_channels_last) return Run(*this, shape, data, epilogue).convolve();
  const int64_t filters = shape.groups * shape.out_channels;
  const Strided out = seen_channels_last(data.out, filters, shape.out_places());
  const Strided x = seen_channels_last(data.x, shape.groups * shape.in_channels, shape.in_places());
  std::array<Bytes, 3> memory;
  IntegerLayerData moved{allocate_like(out, memory[0]), allocate_like(x, memory[1]), data.zero, {}, data.scale};
  copy(moved.x, x);
  if (data.residual.data != nullptr) {
    const Strided residual = seen_channels_last(data.residual, filters, shape.out_places());
    copy(moved.residual = allocate_like(residual, memory[2]), residual);
  }
  convolve(shape, moved, epilogue);
  const Dims first = {shape.batch, filters, shape.out_places()};
  copy(contiguous(out.data, out.dtype, first), {moved.out.data, out.dtype, first, {out.strides[0], 1, filters}});
}

}  // namespace serrate::kernels
