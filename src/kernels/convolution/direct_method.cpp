// Convolution as a matrix product whose rows are read in place, through a table of receptive fields.

#include <algorithm>
#include <vector>

#include "base/parallel.h"
#include "kernels/convolution/filters.h"
#include "kernels/convolution/receptive_fields.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/direct_method.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

static_assert(most_rows == FieldTable::most_rows);

// A panel of weights and the inputs of a block of places stay in the second-level cache together.
constexpr int64_t panel_floats = 96 << 10;
constexpr int64_t block_floats = 96 << 10;
constexpr int64_t most_segments = 1024;
constexpr int64_t weights_ahead = 1024;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 18;

using Segments = std::span<const FieldTable::Segment>;

/// Some channels of the result, whose weights lie as (tap, input channel, vectors).
struct Panel {
  int64_t first_in;
  int64_t first_out;
  int64_t columns;
  int64_t vectors;
  int64_t offset;
};

struct Product {
  Segments segments;
  /// Floats in a segment, and in one of its taps.
  int64_t length;
  int64_t channels;
  int64_t first_in;
  const float* weights;
  /// The tile touches one of the next panel's floats every `fetch_step`, once for each unit of depth.
  const float* fetch;
  int64_t fetch_step;
};

template <int Rows, int Vectors>
struct GatheredTile {
  static void run(const Product& product, float* out) {
    Sums<Rows, Vectors> sums;
    const float* fetch = product.fetch;
    for (const FieldTable::Segment& segment : product.segments) {
      std::array<const float*, Rows> rows;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      SERRATE_UNROLL_ROWS for (int row = 0; row < Rows; ++row) rows[row] = segment.rows[row];
      const float* weights = product.weights + segment.tap * product.channels * Vectors * lanes;
      const int64_t end = product.first_in + product.length;
      for (int64_t k = product.first_in; k < end; ++k, weights += Vectors * lanes) {
        if constexpr (Vectors > 2) {
          __builtin_prefetch(fetch, 0, 2);
          fetch += product.fetch_step;
        } else if constexpr (Vectors == 2) {
          // So many rows leave no register for that, so the panel's own weights are fetched ahead.
          for (int64_t line = 0; line < 2 * lanes; line += line_floats)
            __builtin_prefetch(weights + weights_ahead + line, 0, 2);
        }
        sums.add(weights, [&](int row) { return rows[row][k]; });
      }
    }
    sums.store_to(out);
  }
};

/// Each channel is a group, so the lanes lie along the input's channels too.
template <bool IsWhole>
void multiply_depthwise(const Product& product, int64_t columns, float* out) {
  Sums<most_rows, 1> sums;
  for (const FieldTable::Segment& segment : product.segments) {
    const Floats weights = load(product.weights + segment.tap * lanes);
    SERRATE_UNROLL_ROWS for (int row = 0; row < most_rows; ++row) {
      const float* x = segment.rows[row] + product.first_in;
      sums.values[row][0] = hn::MulAdd(IsWhole ? load(x) : load_first(x, columns), weights, sums.values[row][0]);
    }
  }
  sums.store_to(out);
}

/// Takes a tile's sums through the epilogue of the usual layer, which has no slopes. Where the depth is small, a test
/// for each step would take as long as the products.
template <int Vectors, bool HasResidual>
void write_without_slopes(float* sums, const FieldTable::Tile& tile, const Panel& panel, const LayerData data,
                          const Epilogue& epilogue, UnaryRun curve) {
  const int64_t channel = panel.first_out;
  const auto count = [last = panel.columns - (Vectors - 1) * lanes](int vector) {
    return vector + 1 < Vectors ? lanes : last;
  };
  Floats scale[Vectors];  // NOLINT(modernize-avoid-c-arrays): std::array drops the vector's attributes.
  Floats shift[Vectors];  // NOLINT(modernize-avoid-c-arrays)
  SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
    scale[vector] = load_some(&epilogue.scale[channel + vector * lanes], count(vector));
    shift[vector] = load_some(&epilogue.shift[channel + vector * lanes], count(vector));
  }
  const Floats low = splat(epilogue.low);
  const Floats high = splat(epilogue.high);
  const int64_t rows = tile.rows;
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t place = tile.places[row] + channel;
    float* own = sums + row * Vectors * lanes;
    float* out = curve != nullptr ? own : data.out + place;
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      Floats values = hn::MulAdd(load(own + vector * lanes), scale[vector], shift[vector]);
      if constexpr (HasResidual)
        values = hn::Add(values, load_some(data.residual + place + vector * lanes, count(vector)));
      store_some(clamped(values, low, high), out + vector * lanes, curve != nullptr ? lanes : count(vector));
    }
  }
  if (curve == nullptr) return;
  // A curve takes all the tile's sums in one run, where they lie.
  curve(sums, sums, rows * Vectors * lanes);
  for (int64_t row = 0; row < rows; ++row) {
    float* out = data.out + tile.places[row] + channel;
    SERRATE_UNROLL for (int vector = 0; vector < Vectors; ++vector) {
      store_some(load(sums + (row * Vectors + vector) * lanes), out + vector * lanes, count(vector));
    }
  }
}

void write_with_slopes(float* sums, const FieldTable::Tile& tile, const Panel& panel, const LayerData data,
                       const Epilogue& epilogue, UnaryRun curve) {
  const int64_t width = panel.vectors * lanes;
  const int64_t rows = tile.rows;
  for (int64_t column = 0; column < width; column += lanes) {
    const int64_t channel = panel.first_out + column;
    const int64_t count = panel.columns - column;
    const ResultWriter writer(epilogue, channel, count);
    for (int64_t row = 0; row < rows; ++row) {
      writer.write(load(sums + row * width + column), data, tile.places[row] + channel, count);
    }
  }
  for (int64_t row = 0; curve != nullptr && row < rows; ++row) {
    float* out = data.out + tile.places[row] + panel.first_out;
    curve(out, out, panel.columns);
  }
}

auto find_writer(const Panel& panel, const LayerData& data, const Epilogue& epilogue) {
  static constexpr std::array writers = {write_without_slopes<1, false>, write_without_slopes<1, true>,
                                         write_without_slopes<2, false>, write_without_slopes<2, true>,
                                         write_without_slopes<3, false>, write_without_slopes<3, true>,
                                         write_without_slopes<4, false>, write_without_slopes<4, true>};
  return epilogue.slopes.empty() ? writers[(panel.vectors - 1) * 2 + (data.residual != nullptr ? 1 : 0)]
                                 : write_with_slopes;
}

class Direct : public Method {
 public:
  Direct(const Convolution& shape, const float* weights)
      : is_depthwise_(shape.is_depthwise()), channels_(shape.in_channels), depth_(shape.taps() * channels_) {
    const int64_t columns = is_depthwise_ ? shape.groups : shape.out_channels;
    const int64_t widest = is_depthwise_ ? 1 : depth_ * most_vectors * lanes <= panel_floats ? most_vectors : 2;
    const int64_t width = panel_vectors(columns, widest) * lanes;
    int64_t size = 0;
    for (int64_t group = 0; group < (is_depthwise_ ? 1 : shape.groups); ++group) {
      for (int64_t first = 0; first < columns; first += width) {
        const int64_t count = std::min(width, columns - first);
        panels_.push_back(
            {is_depthwise_ ? first : group * channels_, group * columns + first, count, divide_up(count, lanes), size});
        size += depth_ * round_up(count, lanes);
      }
    }
    data_ = allocate((size + weights_ahead) * int64_t{sizeof(float)});
    for (const Panel& panel : panels_) prepare(shape, weights, panel);
  }

  bool convolve(const Convolution& shape, const LayerData& data, const Epilogue& epilogue) const override {
    const ReceptiveFields fields(shape, data.x);
    const int64_t places = fields.places(0);
    const int64_t columns = shape.groups * shape.out_channels;
    // A pointer for each of twelve rows would leave too few registers.
    const int64_t rows = std::min<int64_t>(tile_rows(panels_[0].vectors), panels_[0].vectors > 1 ? 10 : most_rows);
    const int64_t tiles = divide_up(places, rows);
    const int64_t threads = places > thread_work
                                ? available_threads()
                                : std::clamp<int64_t>(places * depth_ * columns / thread_work, 1, available_threads());
    const int64_t most_places = std::clamp<int64_t>(block_floats / (shape.groups * channels_), 200, 256);
    const int64_t most_tiles = std::clamp<int64_t>(most_segments / shape.taps(), 1, divide_up(most_places, rows));
    // With few places the weights are most of the traffic, so threads share out the panels and each is read once.
    const bool shares_panels =
        fields.phases() == 1 && places < 1024 && places * (channels_ + columns) < depth_ * columns;
    const int64_t strips = shares_panels ? std::min<int64_t>(threads, std::ssize(panels_)) : 1;
    const int64_t blocks = std::min(tiles, round_up(divide_up(tiles, most_tiles), threads / strips));

    std::vector<FieldTable> tables(threads);
    const ThreadScope scope(static_cast<int>(threads));
    parallel_each(blocks * strips, [&](int64_t part, int worker) {
      const Interval block = share(tiles, part / strips, blocks);
      const auto [first, last] = share(std::ssize(panels_), part % strips, strips);
      for (int64_t phase = 0; phase < fields.phases(); ++phase) {
        const Interval range{block.begin * rows, std::min(fields.places(phase), block.end * rows)};
        if (range.begin >= range.end) continue;
        fields.fill(tables[worker], phase, range, rows);
        multiply(tables[worker], std::span(panels_).subspan(first, last - first), data, epilogue);
      }
    });
    return true;
  }

 private:
  float* weights_of(const Panel& panel) const { return reinterpret_cast<float*>(data_.get()) + panel.offset; }

  void prepare(const Convolution& shape, const float* weights, const Panel& panel) const {
    const int64_t taps = shape.taps();
    const int64_t width = panel.vectors * lanes;
    const int64_t within = panel.first_out % shape.out_channels;
    const float* first =
        weights +
        (shape.is_transposed ? (panel.first_out - within) * channels_ + within : panel.first_out * channels_) * taps;
    const int64_t column_step = shape.is_transposed ? taps : depth_;
    const int64_t channel_step = shape.is_transposed ? shape.out_channels * taps : taps;
    for (int64_t channel = 0; channel < channels_; ++channel) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        float* row = weights_of(panel) + (tap * channels_ + channel) * width;
        for (int64_t column = 0; column < width; ++column) {
          row[column] = column < panel.columns ? first[column * column_step + channel * channel_step + tap] : 0;
        }
      }
    }
  }

  void multiply(const FieldTable& table, std::span<const Panel> panels, const LayerData data,
                const Epilogue& epilogue) const {
    HWY_ALIGN std::array<float, lanes * most_rows * most_vectors>
        sums;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    const UnaryRun curve = curve_run(epilogue.curve);
    for (const Panel& panel : panels) {
      const Panel& next = &panel == &panels.back() ? panel : (&panel)[1];
      const int64_t step = &next == &panel ? 0 : std::min(divide_up(next.vectors * lanes, table.size), line_floats);
      Product product{{}, 0, channels_, panel.first_in, weights_of(panel), weights_of(next), step};
      const auto write = find_writer(panel, data, epilogue);
      for (const FieldTable::Tile& tile : std::span(table.tiles).first(table.size)) {
        product.segments = Segments(table.segments).subspan(tile.first_segment, tile.segment_count);
        product.length = tile.taps_in_segment * channels_;
        for (int64_t row = 0; row < tile.rows; ++row)
          prefetch_results(data, tile.places[row] + panel.first_out, panel.columns);
        if (is_depthwise_) {
          (panel.columns == lanes ? multiply_depthwise<true> : multiply_depthwise<false>)(product, panel.columns,
                                                                                          sums.data());
        } else {
          find_tile<GatheredTile>(tile.rows, panel.vectors)(product, sums.data());
        }
        write(sums.data(), tile, panel, data, epilogue, curve);
        product.fetch += step * product.length * tile.segment_count;
      }
    }
  }

  bool is_depthwise_;
  /// Of the input, in each group.
  int64_t channels_;
  int64_t depth_;
  std::vector<Panel> panels_;
  Bytes data_;
};

}  // namespace

std::unique_ptr<Method> make_direct(const Convolution& shape, const float* weights) {
  return std::make_unique<Direct>(shape, weights);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(make_direct);

std::unique_ptr<Method> direct_method(const Convolution& shape, const float* weights) {
  return HWY_DYNAMIC_DISPATCH(make_direct)(shape, weights);
}

}  // namespace serrate::kernels
#endif
