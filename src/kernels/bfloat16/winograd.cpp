// A band of rows is turned into terms, multiplied and written before the next is touched. winograd_lines.h has what the
// rows are, and convolution/winograd_method.cpp the method.

#include <algorithm>
#include <atomic>
#include <vector>

#include "kernels/bfloat16/filters.h"
#include "kernels/bfloat16/winograd_lines.h"
#include "kernels/convolution/winograd_weights.h"
#include "kernels/copy.h"
#include "kernels/spare_memory.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bfloat16/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/bfloat16/arrays-inl.h"
#include "kernels/convolution/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

// NOLINTBEGIN(modernize-avoid-c-arrays): std::array drops the vector's attributes.

constexpr int64_t term_count = WinogradWeights::terms;
constexpr int64_t line_bytes = 64;

/// Runs bands of up to so many rows, one after another.
class Bands {
 public:
  Bands(const WinogradLines& lines, const BFloat16* weights, FloatArray x, const LayerResults& results, int64_t rows)
      : lines_(lines),
        weights_(weights),
        x_(x),
        results_(results),
        depth_(lines.line.taps * lines.in_channels),
        width_(pair_panel_width(lines.out_channels)),
        padded_columns_(round_up(lines.out_channels, PairProduct::column_step)),
        // The last vector of a stretch is written whole.
        term_stride_(2 * spread((rows + lines.line.taps - 1) * lines.in_channels / 2 + lanes)),
        product_stride_(spread(rows * width_)) {}

  /// Returns whether all sums were finite.
  bool run(Interval rows, int64_t bands, Interval panels) {
    thread_local SpareMemory spare;
    SpareMemory::Block memory = spare.take(term_count * (2 * term_stride_ + 4 * product_stride_));
    terms_ = reinterpret_cast<BFloat16*>(memory.data.get());
    products_ = reinterpret_cast<float*>(terms_ + term_count * term_stride_);
    const int64_t height = round_up(divide_up(rows.size(), bands), pair_tile_rows(width_));
    const int64_t halo = lines_.line.taps - 1;
    bool is_finite = true;
    lines_.list(next_, {rows.begin, std::min(rows.begin + height, rows.end) + halo});
    for (int64_t first = rows.begin; first < rows.end && is_finite; first += height) {
      const int64_t count = std::min(height, rows.end - first);
      std::swap(stretches_, next_);
      lines_.list(next_, {first + count, std::min(first + count + height, rows.end) + halo});
      x_.is_narrow ? transform(x_.narrow()) : transform(x_.wide());
      list_upcoming();
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        multiply(count, panel, divide_up(upcoming_lines_, term_count * panels.size()));
        is_finite = write(count, panel) && is_finite;
      }
    }
    spare.keep(std::move(memory));
    return is_finite;
  }

 private:
  int64_t width_of(int64_t panel) const { return std::min(width_, padded_columns_ - panel * width_); }

  /// `read(y, x)` gives a vector of each line.
  template <class Read>
  HWY_INLINE static void round_terms(const Narrowing& narrowing, BFloat16* out, int64_t stride, const Read& read) {
    Floats patch[4][4];
    SERRATE_UNROLL for (int x = 0; x < 4; ++x) {
      SERRATE_UNROLL for (int y = 0; y < 4; ++y) patch[y][x] = read(y, x);
      to_terms(patch[0][x], patch[1][x], patch[2][x], patch[3][x]);
    }
    SERRATE_UNROLL for (int y = 0; y < 4; ++y, out += 4 * stride) {
      to_terms(patch[y][0], patch[y][1], patch[y][2], patch[y][3]);
      narrowing.round(patch[y], [&](int x, Narrows term) HWY_ATTR { store_narrows(term, out + x * stride, lanes); });
    }
  }

  template <class T>
  HWY_FLATTEN HWY_NOINLINE void transform(const T* in) const {
    const Narrowing narrowing;
    const int64_t channels = lines_.in_channels;
    const int64_t across = lines_.line.in * channels;
    const int64_t down = lines_.across.in * across;
    const int64_t stride = term_stride_;
    const auto pad = [&](BFloat16* first, int64_t count) HWY_ATTR {
      for (int64_t done = 0; done < count; done += lanes) {
        for (int64_t term = 0; term < term_count; ++term) {
          store_narrows(hn::Zero(NarrowTag()), first + term * stride + done, lanes);
        }
      }
    };
    for (const Stretch stretch : stretches_) {
      BFloat16* out = terms_ + stretch.row * channels;
      pad(out, stretch.leading * channels);
      out += stretch.leading * channels;
      const int64_t count = stretch.reading * channels;
      int64_t done = 0;
      for (; stretch.inside == 0xffff && done + lanes <= count; done += lanes) {
        const T* first = in + stretch.in + done;
        round_terms(narrowing, out + done, stride,
                    [&](int y, int x) HWY_ATTR { return load_some(first + y * down + x * across, lanes); });
      }
      for (; done < count; done += lanes) {
        round_terms(narrowing, out + done, stride, [&](int y, int x) HWY_ATTR {
          if ((stretch.inside >> (4 * y + x) & 1U) == 0) return splat(0);
          return load_some(in + (stretch.in + done + y * down + x * across), count - done);
        });
      }
      pad(out + count, (stretch.rows - stretch.leading - stretch.reading) * channels);
    }
  }

  void expect(FloatArray array, int64_t place, int64_t count) {
    if (array.data == nullptr || count == 0) return;
    const std::byte* start = array.data + array.bytes(place);
    upcoming_.emplace_back(start, start + array.bytes(count));
    upcoming_lines_ += divide_up(array.bytes(count), line_bytes);
  }

  /// Lists the memory that this band will write, and what the next will read and this one has not.
  void list_upcoming() {
    upcoming_.clear();
    upcoming_lines_ = 0;
    fetched_ = 0;
    lines_.pitch == 1 ? expect_pixels() : expect_lines();
  }

  /// The patches of an image follow one another in two of its rows, or in many.
  void expect_pixels() {
    const auto expect_rows = [&](FloatArray array, int64_t first, int64_t last, int64_t channels, int64_t length) {
      const int64_t count = last - first + 2 * channels;
      const int64_t row = length * channels;
      expect(array, first, std::clamp<int64_t>(count, 0, row));
      expect(array, first + row, std::max<int64_t>(count, 0));
    };
    for (const FloatArray& array : {results_.out, results_.residual}) {
      expect_rows(array, stretches_.front().out, stretches_.back().out, lines_.out_channels, lines_.across.out);
    }
    if (next_.empty()) return;
    const int64_t lower = 2 * lines_.across.in * lines_.in_channels;
    expect_rows(x_, next_.front().in + lower, next_.back().in + lower, lines_.in_channels, lines_.across.in);
  }

  void expect_lines() {
    const int64_t in = lines_.line.in * lines_.in_channels;
    const int64_t out = lines_.line.out * lines_.out_channels;
    for (const Stretch& stretch : stretches_) {
      for (int64_t y = 0; y < (stretch.has_below ? 2 : 1); ++y) {
        for (int64_t x = 0; x < (stretch.has_right ? 2 : 1); ++x) {
          const int64_t place = stretch.out + (y * lines_.across.out + x) * out;
          expect(results_.out, place, stretch.writing * lines_.out_channels);
          expect(results_.residual, place, stretch.writing * lines_.out_channels);
        }
      }
    }
    for (const Stretch& stretch : next_) {
      for (const int64_t line : {2, 3, 6, 7, 10, 11, 14, 15}) {
        if ((stretch.inside >> line & 1U) == 0) continue;
        expect(x_, stretch.in + (line / 4 * lines_.across.in + line % 4) * in, stretch.reading * lines_.in_channels);
      }
    }
  }

  void fetch(int64_t lines) {
    for (; fetched_ < upcoming_.size(); ++fetched_) {
      auto [next, end] = upcoming_[fetched_];
      for (; next < end && lines > 0; next += line_bytes, --lines) __builtin_prefetch(next, 0, 2);
      upcoming_[fetched_].first = next;
      if (next < end) return;
    }
  }

  /// Asks for so many upcoming lines with each term.
  void multiply(int64_t rows, int64_t panel, int64_t lines) {
    const PairKernel kernel = pair_kernel();
    const int64_t width = width_of(panel);
    const bool is_last = panel * width_ + width == padded_columns_;
    PairProduct product{.rows = rows, .columns = width, .pairs = depth_ / 2, .a_stride = lines_.in_channels};
    for (int64_t term = 0; term < term_count; ++term) {
      product.a = terms_ + term * term_stride_;
      product.b = weights_ + (panel * term_count * width_ + term * width) * depth_;
      product.sums = products_ + term * product_stride_;
      const bool wraps = term + 1 == term_count;
      product.upcoming[0] = {wraps && is_last ? weights_ : product.b + width * depth_, 2 * width * depth_};
      product.upcoming[1] = {wraps ? terms_ : product.a + term_stride_, 2 * term_stride_};
      fetch(lines);
      kernel(product);
    }
  }

  HWY_FLATTEN HWY_NOINLINE bool write(int64_t rows, int64_t panel) const {
    const Narrowing narrowing;
    const LayerResults to = results_;
    const int64_t width = width_of(panel);
    const int64_t channels = lines_.out_channels;
    const Interval written{panel * width_, std::min(channels, panel * width_ + width)};
    const int64_t stride = product_stride_;
    // Zero times what is not finite is NaN.
    Floats probe = splat(0);
    for (const Stretch& stretch : stretches_) {
      const int64_t right = stretch.has_right ? lines_.line.out * channels : 0;
      const int64_t below = stretch.has_below ? lines_.across.out * lines_.line.out * channels : 0;
      const float* products = products_ + stretch.row * width;
      int64_t place = stretch.out;
      for (int64_t left = std::min(stretch.writing, rows - stretch.row); left > 0; --left) {
        // A result past the edge lands on one that is written after it.
        const int64_t places[] = {place + below + right, place + below, place + right, place};
        const auto write_vector = [&](int64_t channel, int64_t count) HWY_ATTR {
          Floats sums[2][2];
          from_products(products + (channel - written.begin), stride, sums);
          Floats values[] = {sums[1][1], sums[1][0], sums[0][1], sums[0][0]};
          probe = hn::MulAdd(hn::Add(hn::Add(values[0], values[1]), hn::Add(values[2], values[3])), splat(0), probe);
          write_results(to, narrowing, values, places, channel, count);
        };
        int64_t channel = written.begin;
        for (; channel + lanes <= written.end; channel += lanes) write_vector(channel, lanes);
        if (channel < written.end) write_vector(channel, std::min(written.end - channel, lanes - 1));
        products += width;
        place += channels;
      }
    }
    return sum_of_lanes(probe) == 0;
  }

  const WinogradLines& lines_;
  const BFloat16* weights_;
  FloatArray x_;
  const LayerResults& results_;
  int64_t depth_;
  /// Of every panel but the last.
  int64_t width_;
  int64_t padded_columns_;
  int64_t term_stride_;
  int64_t product_stride_;
  BFloat16* terms_ = nullptr;
  float* products_ = nullptr;
  /// Of this band and of the next, each with the rows that its last taps reach.
  std::vector<Stretch> stretches_;
  std::vector<Stretch> next_;
  std::vector<std::pair<const std::byte*, const std::byte*>> upcoming_;
  int64_t upcoming_lines_ = 0;
  size_t fetched_ = 0;
};

// NOLINTEND(modernize-avoid-c-arrays)

}  // namespace

bool run_bands(const WinogradLines& lines, const BFloat16* weights, FloatArray x, const LayerResults& results,
               Interval rows, int64_t band, Interval panels) {
  return Bands(lines, weights, x, results, band).run(rows, divide_up(rows.size(), band), panels);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {
namespace {

/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 19;
/// With fewer channels, the transforms cost more than they save.
constexpr int64_t least_channels = 8;
/// Its weights are 16/9 as large. Beyond so many, reading them takes longer than the products of a few rows.
constexpr int64_t many_weights = 1 << 20;

int64_t weight_count(const Convolution& shape) { return shape.in_channels * shape.out_channels * shape.taps(); }

/// Weights that stay in the second-level cache can be read again for every few rows, whose terms and products then fit
/// beside them. Others need enough rows to hide the time that they take to arrive. It is a multiple of any tile.
int64_t band_rows(const Convolution& shape) { return weight_count(shape) <= 128 << 10 ? 48 : 96; }

}  // namespace

HWY_EXPORT(run_bands);

bool BFloat16Winograd::suits(const Convolution& shape) {
  return shape.in_channels >= least_channels && WinogradLines::of(shape);
}

bool BFloat16Winograd::usually_repays(const Convolution& shape) { return weight_count(shape) <= many_weights; }

bool BFloat16Winograd::repays(const Convolution& shape) {
  const std::optional<WinogradLines> lines = WinogradLines::of(shape);
  if (!lines) return false;
  const int64_t rows = lines->rows() / shape.batch;
  // A row takes 16 products for each 9 of a place. Edges and padding can use up the gain.
  return rows * 16 <= shape.out_places() * 8 && (usually_repays(shape) || rows >= 24);
}

BFloat16Winograd::BFloat16Winograd(const Convolution& shape, const float* weights) {
  // `WinogradWeights` takes the 3×3 taps last.
  Convolution turned = shape;
  std::vector<float> moved;
  if (shape.axes[0].taps == 3) {
    turned.axes = {shape.axes[2], shape.axes[0], shape.axes[1]};
    const int64_t taps = shape.axes[2].taps;
    moved.resize(weight_count(shape));
    const Dims lengths = {shape.in_channels * shape.out_channels, taps, 9};
    copy(contiguous(moved.data(), DType::float32, lengths),
         {FloatArray(weights).data, DType::float32, lengths, {9 * taps, 1, taps}});
    weights = moved.data();
  }
  const int64_t step = PairProduct::column_step;
  const WinogradWeights terms(turned, weights, pair_panel_width(shape.out_channels) / step, step);
  weights_ = allocate(WinogradWeights::terms * terms.depth * terms.padded_columns * int64_t{sizeof(BFloat16)});
  auto* out = reinterpret_cast<BFloat16*>(weights_.get());
  for (int64_t panel = 0; panel < terms.panels(); ++panel) {
    const int64_t width = terms.width_of(panel);
    round_row_pairs(out, width, {terms.of(panel, 0), width, WinogradWeights::terms * terms.depth, width});
    out += WinogradWeights::terms * terms.depth * width;
  }
}

bool BFloat16Winograd::convolve(const Convolution& shape, const MixedData& data, const Epilogue& epilogue) const {
  constexpr int64_t bands_in_block = 16;
  const WinogradLines lines = *WinogradLines::of(shape);
  const LayerResults results(data, epilogue);
  const int64_t band = band_rows(shape);
  const int64_t width = pair_panel_width(shape.out_channels);
  const Tiling tiling{.rows = lines.rows(),
                      .tile_rows = pair_tile_rows(width),
                      .block_rows = usually_repays(shape) ? bands_in_block * band : band,
                      .panels = divide_up(shape.out_channels, width),
                      .threads = std::min(lines.rows(), thread_work) * weight_count(shape) * 2 / thread_work};
  std::atomic<bool> is_finite = true;
  for_each_block(tiling, [&](Interval rows, Interval panels) {
    const auto* weights = reinterpret_cast<const BFloat16*>(weights_.get());
    if (is_finite && !HWY_DYNAMIC_DISPATCH(run_bands)(lines, weights, data.x, results, rows, band, panels)) {
      is_finite = false;
    }
  });
  return is_finite;
}

}  // namespace serrate::kernels
#endif
