// Each patch of 2×2 results comes from 4×4 inputs. Sums and differences turn those into 16 terms, each of which is one
// matrix product over the channels and the taps in depth; other sums turn the 16 products into the results.

#include <algorithm>
#include <atomic>
#include <vector>

#include "base/parallel.h"
#include "kernels/convolution/filters.h"
#include "kernels/convolution/winograd_weights.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/winograd_method.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/winograd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

constexpr int64_t terms = WinogradWeights::terms;
/// The terms of a box of patches stay in the second-level cache, and with them weights of up to the same size.
constexpr int64_t box_floats = 80 << 10;
/// Enough rows to hide the time that a panel of weights takes to arrive.
constexpr int64_t least_box_rows = 96;
constexpr int64_t most_box_planes = 12;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 18;

/// Some patches of a plane, in some planes. Each patch of each plane is a row of the products.
class Box {
 public:
  Box(const Convolution& shape, const LayerData& data, const Epilogue& epilogue, const WinogradWeights& weights,
      Interval patches, Interval planes)
      : shape_(shape),
        data_(data),
        epilogue_(epilogue),
        weights_(weights),
        planes_(planes),
        count_(patches.end - patches.begin) {
    patches_.reserve(count_);
    const int64_t across = divide_up(shape.axes[2].out, 2);
    const int64_t down = divide_up(shape.axes[1].out, 2);
    for (int64_t line = patches.begin / across; line * across < patches.end; ++line) {
      const int64_t end = std::min(patches.end - line * across, across);
      for (int64_t x = std::max<int64_t>(patches.begin - line * across, 0); x < end; ++x) {
        patches_.push_back(locate(line / down, line % down * 2, x * 2));
      }
    }
    rows_ = count_ * (planes.end - planes.begin);
    // Small weights can be read again for every few rows, whose products then stay in the first-level cache.
    const bool is_small = terms * weights.depth * weights.columns <= box_floats;
    band_ = is_small ? tile_rows(weights.width / lanes) * (weights.width == lanes ? 2 : 1) : round_up(rows_, 2);
    // A tile may read a row more than there are.
    vector_stride_ = spread((rows_ + (shape.axes[0].taps - 1) * count_ + 1) * lanes);
    term_stride_ = spread(divide_up(shape.in_channels, lanes) * vector_stride_);
    product_stride_ = spread(band_ * weights.width);
    upcoming_.resize(band_ * 8 * divide_up(weights.width + shape.in_channels + line_floats, line_floats));
    terms_ = method_scratch(terms * (term_stride_ + product_stride_));
    products_ = terms_ + terms * term_stride_;
  }

  /// Returns whether all sums were finite.
  bool run(Interval panels) {
    bool is_finite = true;
    const int64_t halo = (shape_.axes[0].taps - 1) * count_;
    for (int64_t first = 0; first < rows_; first += band_) {
      const Interval band{first, std::min(first + band_, rows_)};
      transform({first == 0 ? 0 : first + halo, band.end + halo});
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        list_upcoming(band, panel);
        multiply(band, panel, panel + 1 == panels.end);
        is_finite = write_results(band, panel) && is_finite;
      }
    }
    return is_finite;
  }

 private:
  struct Patch {
    /// Where its first input and its first result lie in the box's first plane.
    int64_t in;
    int64_t out;
    /// A bit for each of its 4 rows, and each of its 4 columns, that lies in the input.
    unsigned rows;
    unsigned columns;
    bool has_right;
    bool has_below;
  };

  Patch locate(int64_t sample, int64_t y, int64_t x) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t top = y - height.before;
    const int64_t left = x - width.before;
    const auto inside = [](int64_t first, int64_t length) {
      return 15U << std::clamp<int64_t>(-first, 0, 4) & 15U >> std::clamp<int64_t>(first + 4 - length, 0, 4);
    };
    const int64_t in = ((sample * depth.in + planes_.begin - depth.before) * height.in + top) * width.in + left;
    const int64_t out = ((sample * depth.out + planes_.begin) * height.out + y) * width.out + x;
    return {in * shape_.in_channels, out * shape_.out_channels, inside(top, height.in),
            inside(left, width.in),  x + 1 < width.out,         y + 1 < height.out};
  }

  bool has_plane(int64_t plane) const {
    const int64_t z = planes_.begin + plane - shape_.axes[0].before;
    return z >= 0 && z < shape_.axes[0].in;
  }

  /// Calls `body(row within the range, patch, plane)`.
  template <class Body>
  HWY_INLINE void for_each_row(Interval rows, const Body& body) const {
    for (int64_t plane = rows.begin / count_, row = rows.begin; row < rows.end; ++plane) {
      const Patch* patch = &patches_[row - plane * count_];
      for (const int64_t end = std::min(rows.end, (plane + 1) * count_); row < end; ++row)
        body(row - rows.begin, *patch++, plane);
    }
  }

  /// Makes the terms of some rows, which count from the first plane that the box reads.
  HWY_FLATTEN void transform(Interval rows) const {
    const int64_t channels = shape_.in_channels;
    const int64_t line = shape_.axes[2].in * channels;
    const int64_t plane_size = shape_.axes[1].in * line;
    const int64_t term_stride = term_stride_;
    const int64_t vector_stride = vector_stride_;
    const float* in = data_.x;
    float* first = terms_ + rows.begin * lanes;
    for_each_row(rows, [&](int64_t row, const Patch patch, int64_t plane) HWY_ATTR {
      const unsigned lines = has_plane(plane) ? patch.rows : 0;
      int64_t place = patch.in + plane * plane_size;
      float* out = first + row * lanes;
      for (int64_t count = channels; count > 0; count -= lanes, place += lanes, out += vector_stride) {
        if ((lines & patch.columns) == 15 && count >= lanes) {
          write_terms(out, term_stride,
                      [&](int y, int x) HWY_ATTR { return load(in + (place + y * line + x * channels)); });
          continue;
        }
        write_terms(out, term_stride, [&](int y, int x) HWY_ATTR {
          const bool is_padding = (lines >> y & patch.columns >> x & 1U) == 0;
          return is_padding ? splat(0) : load_some(in + (place + y * line + x * channels), count);
        });
      }
    });
  }

  /// Lists the lines that the results of a band will touch, and those that the next band's terms will.
  void list_upcoming(Interval band, int64_t panel) {
    const ConvolutionAxis& height = shape_.axes[1];
    const ConvolutionAxis& width = shape_.axes[2];
    const float** next = upcoming_.data();
    const auto add = [&](const float* first, int64_t count) {
      for (int64_t k = 0; k < count; k += line_floats) *next++ = first + k;
    };
    const int64_t in = shape_.in_channels;
    const int64_t out = shape_.out_channels;
    const int64_t columns = weights_.width_of(panel);
    for_each_row(band, [&](int64_t /*row*/, const Patch& patch, int64_t plane) {
      if (!patch.has_below || !patch.has_right) return;
      const int64_t place = patch.out + plane * height.out * width.out * out + panel * weights_.width;
      for (const int64_t offset : {int64_t{0}, out, width.out * out, width.out * out + out}) {
        add(data_.out + place + offset, columns);
        if (data_.residual != nullptr) add(data_.residual + place + offset, columns);
      }
    });
    const int64_t halo = (shape_.axes[0].taps - 1) * count_;
    for_each_row({band.end + halo, panel == 0 ? std::min(band.end + band_, rows_) + halo : 0},
                 [&](int64_t /*row*/, const Patch& patch, int64_t plane) {
                   if (!has_plane(plane) || (patch.rows & patch.columns) != 15) return;
                   for (int64_t y = 0; y < 4; ++y)
                     add(data_.x + patch.in + ((plane * height.in + y) * width.in + 2) * in, 2 * in);
                 });
    upcoming_count_ = next - upcoming_.data();
  }

  void multiply(Interval band, int64_t panel, bool is_last) const {
    const int64_t width = weights_.width_of(panel);
    const int64_t height = tile_rows(width / lanes);
    const int64_t rows = band.end - band.begin;
    const int64_t step = std::min(divide_up(width, divide_up(rows, height)), line_floats);
    TermProduct product{nullptr, vector_stride_, count_ * lanes, shape_.axes[0].taps, shape_.in_channels};
    const int64_t burst = divide_up(upcoming_count_, terms * divide_up(rows, height));
    for (int64_t term = 0, fetched = 0; term < terms; ++term) {
      const bool has_next = term + 1 < terms || !is_last;
      product.weights = weights_.of(panel, term);
      product.fetch = product.weights + (has_next ? weights_.depth * width : 0);
      product.fetch_step = has_next ? step : 0;
      for (int64_t row = 0, count = 0; row < rows; row += count) {
        count = next_tile(rows - row, height, 2);
        for (const int64_t end = std::min(fetched + burst, upcoming_count_); fetched < end; ++fetched) {
          __builtin_prefetch(upcoming_[fetched], 0, 2);
        }
        product.rows = terms_ + term * term_stride_ + (band.begin + row) * lanes;
        find_tile<TermTile>(count, width / lanes)(product, products_ + term * product_stride_ + row * width);
        product.fetch += product.fetch_step * weights_.depth;
      }
    }
  }

  HWY_FLATTEN bool write_results(Interval band, int64_t panel) const {
    const LayerData data = data_;
    const int64_t width = weights_.width_of(panel);
    const int64_t channels = shape_.out_channels;
    const int64_t line = shape_.axes[2].out * channels;
    const int64_t plane_size = shape_.axes[1].out * line;
    const int64_t product_stride = product_stride_;
    const float* products = products_;
    // Zero times what is not finite is NaN.
    Floats probe = splat(0);
    for (int64_t column = 0; column < width; column += lanes) {
      const int64_t channel = panel * weights_.width + column;
      const int64_t count = channels - channel;
      const ResultWriter writer(epilogue_, channel, count);
      for_each_row(band, [&](int64_t row, const Patch patch, int64_t plane) HWY_ATTR {
        Floats results[2][2];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
        from_products(products + row * width + column, product_stride, results);
        const Floats all = hn::Add(hn::Add(results[0][0], results[0][1]), hn::Add(results[1][0], results[1][1]));
        probe = hn::MulAdd(all, splat(0), probe);
        const int64_t place = patch.out + plane * plane_size + channel;
        writer.write(results[0][0], data, place, count);
        if (patch.has_right) writer.write(results[0][1], data, place + channels, count);
        if (patch.has_below) writer.write(results[1][0], data, place + line, count);
        if (patch.has_right && patch.has_below) writer.write(results[1][1], data, place + line + channels, count);
      });
    }
    return sum_of_lanes(probe) == 0;
  }

  const Convolution& shape_;
  const LayerData& data_;
  const Epilogue& epilogue_;
  const WinogradWeights& weights_;
  Interval planes_;
  /// Patches in a plane.
  int64_t count_;
  std::vector<Patch> patches_;
  int64_t rows_;
  /// How many rows are multiplied before their results are written.
  int64_t band_;
  int64_t vector_stride_;
  int64_t term_stride_;
  int64_t product_stride_;
  std::vector<const float*> upcoming_;
  int64_t upcoming_count_ = 0;
  float* terms_;
  float* products_;
};

class Winograd : public Method {
 public:
  Winograd(const Convolution& shape, const float* weights)
      : weights_(shape, weights, panel_vectors(shape.out_channels), lanes) {}

  bool convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const override {
    const int64_t depth = shape.axes[0].out;
    const int64_t patches = shape.batch * divide_up(shape.axes[1].out, 2) * divide_up(shape.axes[2].out, 2);
    const int64_t rows = depth * patches;
    const int64_t threads = std::clamp<int64_t>(
        std::min(rows, thread_work) * terms * weights_.depth * weights_.columns / thread_work, 1, available_threads());
    const int64_t most_rows_in_box =
        std::max(box_floats / (terms * round_up(shape.in_channels, lanes)), least_box_rows);
    // With few rows the weights are most of the traffic, so threads share out the panels and each is read once.
    const int64_t strips = rows < threads * most_rows_in_box ? std::min(threads, weights_.panels()) : 1;
    const int64_t slabs = divide_up(depth, most_box_planes);
    const int64_t most_patches = most_rows_in_box / divide_up(depth, slabs);
    const int64_t blocks = std::min(patches, round_up(divide_up(patches, most_patches), threads / strips));

    std::atomic<bool> is_finite = true;
    const ThreadScope scope(static_cast<int>(threads));
    parallel_each(slabs * blocks * strips, [&](int64_t part, int /*worker*/) {
      if (!is_finite) return;
      const int64_t box = part / strips;
      if (!Box(shape, data, epilogue, weights_, share(patches, box % blocks, blocks), share(depth, box / blocks, slabs))
               .run(share(weights_.panels(), part % strips, strips))) {
        is_finite = false;
      }
    });
    if (is_finite) apply_curve(epilogue, data.out, shape.batch * shape.out_places() * shape.out_channels);
    return is_finite;
  }

 private:
  WinogradWeights weights_;
};

}  // namespace

std::unique_ptr<Method> make_winograd(const Convolution& shape, const float* weights) {
  return std::make_unique<Winograd>(shape, weights);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(make_winograd);

std::unique_ptr<Method> winograd_method(const Convolution& shape, const float* weights) {
  return HWY_DYNAMIC_DISPATCH(make_winograd)(shape, weights);
}

}  // namespace serrate::kernels
#endif
