// Group norm in float32, with the channels first or last.

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/memory.h"
#include "base/parallel.h"
#include "kernels/bfloat16/arrays.h"
#include "kernels/reductions/group_norm.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reductions/float_norm.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// A block is read twice from the first-level cache.
constexpr int64_t block_floats = 4096;
/// What a thread takes at once. It is fixed, so that the sums do not depend on the number of threads.
constexpr int64_t piece_floats = 1 << 15;

struct Moments {
  double sum = 0;
  double squares = 0;
};

/// Adds each column of a row-major block to `moments[column * step]`. Floats sum only the distances from the block's
/// own mean, so they lose nothing however far from zero that is.
void add_columns(const float* x, int64_t rows, int64_t width, Moments* moments, int64_t step) {
  constexpr int chains = 4;
  for (int64_t first = 0; first < width && rows > 0; first += lanes) {
    const int64_t count = std::min(lanes, width - first);
    const auto sweep = [&](const auto& add) HWY_ATTR {
      int64_t row = 0;
      for (; row + chains <= rows; row += chains) {
        SERRATE_UNROLL for (int chain = 0; chain < chains; ++chain)
            add(chain, load_some(x + (row + chain) * width + first, count));
      }
      for (; row < rows; ++row) add(0, load_some(x + row * width + first, count));
    };
    Sums<3, chains> sums;
    auto& [totals, distances, squares] = sums.values;
    const auto joined = [](const auto& parts)
                            HWY_ATTR { return hn::Add(hn::Add(parts[0], parts[1]), hn::Add(parts[2], parts[3])); };
    sweep([&sums](int chain, Floats values)
              HWY_ATTR { sums.values[0][chain] = hn::Add(sums.values[0][chain], values); });
    const Floats mean = hn::Div(joined(totals), splat(static_cast<float>(rows)));
    sweep([&sums, mean](int chain, Floats values) HWY_ATTR {
      const Floats distance = hn::Sub(values, mean);
      sums.values[1][chain] = hn::Add(sums.values[1][chain], distance);
      sums.values[2][chain] = hn::MulAdd(distance, distance, sums.values[2][chain]);
    });
    std::array<std::array<float, lanes>, 3> found{};
    store(mean, found[0].data());
    store(joined(distances), found[1].data());
    store(joined(squares), found[2].data());
    for (int64_t lane = 0; lane < count; ++lane) {
      const double centre = found[0][lane];
      const double sum = centre * static_cast<double>(rows) + found[1][lane];
      moments[(first + lane) * step].sum += sum;
      moments[(first + lane) * step].squares += found[2][lane] + centre * (sum + found[1][lane]);
    }
  }
}

/// The values as strips of (places, width): each sample if the channels lie last, and else each channel of each sample.
class Normalization {
 public:
  Normalization(const GroupNorm& norm, const LayerData& data, BFloat16* narrow_out)
      : norm_(norm),
        data_(data),
        narrow_out_(narrow_out),
        width_(norm.channels_last || norm.places == 1 ? norm.channels : 1),
        strips_(norm.batch * norm.channels / width_),
        block_(std::max<int64_t>(block_floats / width_, 64)),
        piece_(round_up(piece_floats / width_ + 1, block_)),
        pieces_(divide_up(norm.places, piece_)) {}

  void run(const Epilogue& epilogue) const {
    std::vector<Moments> moments(strips_ * pieces_ * width_);
    for_each_piece([&](int64_t strip, int64_t piece, int64_t place, int64_t rows) {
      measure(data_.x + place, rows, &moments[(strip * pieces_ + piece) * width_]);
    });
    std::vector<float> means(norm_.batch * norm_.channels);
    std::vector<Epilogue> epilogues(norm_.batch, epilogue);
    for (int64_t sample = 0; sample < norm_.batch; ++sample) {
      for (int64_t group = 0; group < norm_.groups; ++group) {
        settle(&moments[sample * norm_.channels * pieces_], group, &means[sample * norm_.channels], epilogues[sample]);
      }
    }
    for_each_piece([&](int64_t strip, int64_t /*piece*/, int64_t place, int64_t rows) {
      const int64_t first = strip * width_;
      const Epilogue& own = epilogues[first / norm_.channels];
      narrow_out_ != nullptr ? apply_rounded(place, rows, &means[first], own, first % norm_.channels)
                             : apply(data_, place, rows, &means[first], own, first % norm_.channels);
    });
  }

 private:
  void for_each_piece(FunctionRef<void(int64_t, int64_t, int64_t, int64_t)> body) const {
    parallel_for(strips_ * pieces_, piece_floats / (std::min(piece_, norm_.places) * width_),
                 [&](int64_t begin, int64_t end) {
                   for (int64_t index = begin; index < end; ++index) {
                     const int64_t first = index % pieces_ * piece_;
                     body(index / pieces_, index % pieces_, (index / pieces_ * norm_.places + first) * width_,
                          std::min(piece_, norm_.places - first));
                   }
                 });
  }

  void measure(const float* x, int64_t rows, Moments* moments) const {
    for (int64_t first = 0; first < rows; first += block_) {
      const int64_t count = std::min(block_, rows - first);
      if (width_ > 1) {
        add_columns(x + first * width_, count, width_, moments, 1);
        continue;
      }
      add_columns(x + first, count / lanes, lanes, moments, 0);
      add_columns(x + first + count / lanes * lanes, 1, count % lanes, moments, 0);
    }
  }

  /// Finds a group's mean as a float, and takes the rest of the norm into the scale and the shift.
  void settle(const Moments* moments, int64_t group, float* means, Epilogue& epilogue) const {
    const int64_t size = norm_.channels / norm_.groups;
    Moments total;
    for (int64_t channel = group * size; channel < (group + 1) * size; ++channel) {
      const Moments* first = moments + (width_ > 1 ? channel : channel * pieces_);
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        total.sum += first[piece * width_].sum;
        total.squares += first[piece * width_].squares;
      }
    }
    const auto count = static_cast<double>(size * norm_.places);
    const double mean = total.sum / count;
    const double factor = 1 / std::sqrt(std::max(total.squares / count - mean * mean, 0.0) + norm_.epsilon);
    for (int64_t channel = group * size; channel < (group + 1) * size; ++channel) {
      const double scale = factor * epilogue.scale[channel];
      means[channel] = static_cast<float>(mean);
      epilogue.scale[channel] = static_cast<float>(scale);
      epilogue.shift[channel] = static_cast<float>(epilogue.shift[channel] + (means[channel] - mean) * scale);
    }
  }

  /// The results of a few rows at a time wait in the first-level cache.
  void apply_rounded(int64_t place, int64_t rows, const float* means, const Epilogue& epilogue, int64_t channel) const {
    const int64_t step = round_up(divide_up(block_floats / 4, width_), 8);
    const Bytes memory = allocate(step * width_ * int64_t{sizeof(float)});
    auto* held = reinterpret_cast<float*>(memory.get());
    const UnaryRun curve = curve_run(epilogue.curve);
    for (; rows > 0; rows -= step, place += step * width_) {
      const LayerData part{held, data_.x + place, data_.residual != nullptr ? data_.residual + place : nullptr};
      const int64_t count = std::min(step, rows) * width_;
      apply(part, 0, std::min(step, rows), means, epilogue, channel);
      if (curve != nullptr) curve(held, held, count);
      round_rows(narrow_out_ + place, count, {held, count, 1, count});
    }
  }

  void apply(const LayerData data, int64_t place, int64_t rows, const float* means, const Epilogue& epilogue,
             int64_t channel) const {
    const int64_t width = width_;
    if (width == 1) {
      const ResultWriter writer(epilogue, channel);
      const Floats mean = splat(*means);
      for (int64_t left = rows; left > 0; left -= lanes, place += lanes) {
        writer.write(hn::Sub(load_some(data.x + place, left), mean), data, place, left);
      }
      return;
    }
    // A few rows at a time, so that memory is read in order.
    constexpr int64_t band = 8;
    for (int64_t first = 0; first < rows; first += band) {
      const int64_t end = place + std::min(first + band, rows) * width;
      for (int64_t column = 0; column < width; column += lanes) {
        const ResultWriter writer(epilogue, column, width - column);
        const Floats mean = load_some(means + column, width - column);
        for (int64_t at = place + first * width + column; at < end; at += width) {
          writer.write(hn::Sub(load_some(data.x + at, width - column), mean), data, at, width - column);
        }
      }
    }
  }

  const GroupNorm& norm_;
  const LayerData& data_;
  /// If not null, it takes the place of the result in float32.
  BFloat16* narrow_out_;
  int64_t width_;
  int64_t strips_;
  /// In places.
  int64_t block_;
  int64_t piece_;
  int64_t pieces_;
};

}  // namespace

void normalize_floats(const GroupNorm& norm, const LayerData& data, BFloat16* narrow_out, const Epilogue& epilogue) {
  if (norm.batch * norm.channels * norm.places > 0) Normalization(norm, data, narrow_out).run(epilogue);
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(normalize_floats);

void group_norm(const GroupNorm& norm, const LayerData& data, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(normalize_floats)(norm, data, nullptr, epilogue);
  apply_curve(epilogue, data.out, norm.batch * norm.channels * norm.places);
}

void group_norm(const GroupNorm& norm, BFloat16* out, const float* x, const float* residual, const Epilogue& epilogue) {
  HWY_DYNAMIC_DISPATCH(normalize_floats)(norm, {nullptr, x, residual}, out, epilogue);
}

}  // namespace serrate::kernels
#endif
