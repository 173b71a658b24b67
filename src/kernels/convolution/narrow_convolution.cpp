#include "kernels/convolution/narrow_convolution.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <vector>

#include "base/fail.h"
#include "base/parallel.h"
#include "kernels/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convolution/narrow_convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/convolution/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace serrate::kernels::HWY_NAMESPACE {
namespace {

/// A tile's rows are channels of the result, and its lanes lie along the last axis.
constexpr int most_channels = 6;
/// Longer rows are cut, so that threads can share them.
constexpr int64_t longest_stretch = 1024;
/// From so many bytes on, each layer gives up its input's memory when it ends, while the result is still growing. Less
/// is worth keeping for the next call.
constexpr int64_t least_released = int64_t{128} << 20;
/// Below this many multiplications a second thread costs more than it saves.
constexpr int64_t thread_work = 1 << 19;

/// A row of the input with all its channels, and the weights of the taps that read it.
struct Line {
  const float* row;
  int64_t tap;
  /// Whether no earlier row of results has read it. Then the one after it is fetched meanwhile.
  bool is_new;
};

struct Product {
  std::span<const Line> lines;
  /// Where in a line each channel's taps lie.
  std::span<const int64_t> offsets;
  /// As (line's tap, offset, channel of the result).
  const float* weights;
  int64_t out_channels;
  int64_t row_size;
};

template <int Channels, int Vectors>
void multiply_tile(const Product& product, int64_t x, float* out) {
  Sums<Channels, Vectors> sums;
  const int64_t step = product.out_channels;
  const int64_t row_size = product.row_size;
  for (const Line line : product.lines) {
    const float* row = line.row + x;
    const float* weights = product.weights + line.tap * std::ssize(product.offsets) * step;
    for (const int64_t offset : product.offsets) {
      if (line.is_new) {
        SERRATE_UNROLL for (int64_t k = 0; k < Vectors * lanes; k += line_floats)
            __builtin_prefetch(row + offset + row_size + k, 0, 2);
      }
      sums.add(row + offset, [&](int channel) { return weights[channel]; });
      weights += step;
    }
  }
  sums.store_to(out);
}

template <int... Shapes>
constexpr auto narrow_tiles(std::integer_sequence<int, Shapes...> /*shapes*/) {
  return std::array{multiply_tile<Shapes / most_vectors + 1, Shapes % most_vectors + 1>...};
}

/// The planes of a layer's input that its kernel reaches, as (plane, row, channel, padded line). The zeros after each
/// line are also the padding before the next.
class Ring {
 public:
  explicit Ring(const Convolution& shape) : channels_(shape.in_channels), width_(shape.axes[2].in) {
    const auto& [depth, height, width] = shape.axes;
    const int64_t after = width.out + (width.taps - 1) * width.dilation - width.before - width.in;
    lead_ = round_up(width.before, line_floats);
    pitch_ = round_up(width.in + std::max({width.before, after, int64_t{0}}), line_floats);
    slots_ = std::clamp<int64_t>(depth.in, 1, (depth.taps - 1) * depth.dilation + 1);
    // The last vector of a line may reach past it, into lanes that are never written out.
    slot_size_ = lead_ + checked_multiply(height.in * channels_, pitch_) + line_floats;
  }

  /// In floats.
  int64_t size() const { return checked_multiply(slots_, slot_size_); }

  void place_at(float* memory) {
    first_ = memory + lead_;
    for (int64_t slot = 0; slot < slots_; ++slot) std::fill_n(plane(slot) - lead_, lead_, 0.0F);
  }

  /// Hands its whole pages back to the system.
  void release() const {
    const int64_t page = sysconf(_SC_PAGESIZE);
    auto* start = reinterpret_cast<std::byte*>(first_ - lead_);
    const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(start) % page);
    const int64_t pages = (size() * int64_t{sizeof(float)} - skipped) / page;
    if (pages > 0) madvise(start + skipped, pages * page, MADV_DONTNEED);
  }

  int64_t pitch() const { return pitch_; }
  int64_t row_size() const { return channels_ * pitch_; }
  float* plane(int64_t z) const { return first_ + z % slots_ * slot_size_; }

  void pad_row(float* row) const {
    for (int64_t channel = 0; channel < channels_; ++channel, row += pitch_) {
      for (int64_t x = width_; x < pitch_; x += lanes) store_some(splat(0), row + x, pitch_ - x);
    }
  }

 private:
  int64_t channels_;
  int64_t width_;
  int64_t lead_;
  int64_t pitch_;
  int64_t slots_;
  int64_t slot_size_;
  float* first_ = nullptr;
};

/// Where a plane of results goes.
struct Target {
  LayerData data;
  int64_t row_stride;
  int64_t channel_stride;
  /// Null for the last layer.
  const Ring* ring;
};

class Stage {
 public:
  explicit Stage(const NarrowLayer& layer) : shape_(layer.shape), epilogue_(*layer.epilogue), input_(shape_) {
    const ConvolutionAxis& width = shape_.axes[2];
    for (int64_t channel = 0; channel < shape_.in_channels; ++channel) {
      for (int64_t tap = 0; tap < width.taps; ++tap) {
        offsets_.push_back(channel * input_.pitch() + tap * width.dilation - width.before);
      }
    }
    const int64_t taps = shape_.taps();
    weights_.reserve(taps * shape_.in_channels * shape_.out_channels);
    for (int64_t line = 0; line < taps; line += width.taps) {
      for (int64_t k = 0; k < std::ssize(offsets_); ++k) {
        const float* first = layer.weights + k / width.taps * taps + line + k % width.taps;
        for (int64_t out = 0; out < shape_.out_channels; ++out)
          weights_.push_back(first[out * shape_.in_channels * taps]);
      }
    }
  }

  const Convolution& shape() const { return shape_; }
  const Ring& input() const { return input_; }
  Ring& input() { return input_; }

  /// How many planes of the input must have come for this one of the result.
  int64_t planes_needed(int64_t z) const {
    const ConvolutionAxis& depth = shape_.axes[0];
    return std::min(depth.in, z + (depth.taps - 1) * depth.dilation - depth.before + 1);
  }

  void compute_plane(int64_t z, const Target& target) const {
    const auto& [depth, height, width] = shape_.axes;
    const int64_t stretches = std::max<int64_t>(divide_up(width.out, longest_stretch), 1);
    const int64_t work = std::min(width.out, longest_stretch) * std::ssize(weights_);
    const Interval deep = steps_within(z - depth.before, depth.dilation, depth.taps, depth.in);
    parallel_for(height.out * stretches, thread_work / (work + 1), [&](int64_t begin, int64_t end) {
      std::vector<Line> lines;
      for (int64_t part = begin; part < end; ++part) {
        find_lines(z, deep, part / stretches, lines);
        compute_stretch(lines, part / stretches, part % stretches * longest_stretch, target);
      }
    });
  }

 private:
  void find_lines(int64_t z, Interval deep, int64_t y, std::vector<Line>& lines) const {
    const auto& [depth, height, width] = shape_.axes;
    const Interval high = steps_within(y - height.before, height.dilation, height.taps, height.in);
    lines.clear();
    for (int64_t i = deep.begin; i < deep.end; ++i) {
      const float* plane = input_.plane(z + i * depth.dilation - depth.before);
      for (int64_t j = high.begin; j < high.end; ++j) {
        const int64_t row = y + j * height.dilation - height.before;
        lines.push_back(
            {plane + row * input_.row_size(), i * height.taps + j, j + 1 == height.taps && row + 1 < height.in});
      }
    }
  }

  void compute_stretch(std::span<const Line> lines, int64_t y, int64_t x, const Target& target) const {
    const int64_t width = shape_.axes[2].out;
    const int64_t end = std::min(x + longest_stretch, width);
    while (x < end) {
      const int64_t count = std::min(panel_vectors(end - x) * lanes, end - x);
      compute_tile(lines, x, count, y * target.row_stride + x, target);
      x += count;
    }
    if (target.ring != nullptr && end == width) target.ring->pad_row(target.data.out + y * target.row_stride);
  }

  void compute_tile(std::span<const Line> lines, int64_t x, int64_t count, int64_t place, const Target target) const {
    static constexpr auto tiles = narrow_tiles(std::make_integer_sequence<int, most_channels * most_vectors>());
    const int64_t all = shape_.out_channels;
    const int64_t vectors = divide_up(count, lanes);
    const int64_t most = all <= most_channels ? all : divide_up(all, divide_up(all, most_channels));
    for (int64_t first = 0; first < all; first += most) {
      const int64_t channels = std::min(most, all - first);
      for (int64_t k = 0; k < channels; ++k)
        prefetch_results(target.data, place + (first + k) * target.channel_stride, count);
      HWY_ALIGN std::array<float, lanes * most_channels * most_vectors>
          sums;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      tiles[(channels - 1) * most_vectors + vectors - 1]({lines, offsets_, &weights_[first], all, input_.row_size()}, x,
                                                         sums.data());
      for (int64_t k = 0; k < channels; ++k) {
        const ResultWriter writer(epilogue_, first + k);
        const int64_t line = place + (first + k) * target.channel_stride;
        for (int64_t done = 0; done < count; done += lanes) {
          writer.write(load(&sums[k * vectors * lanes + done]), target.data, line + done, count - done);
        }
      }
    }
  }

  const Convolution& shape_;
  const Epilogue& epilogue_;
  Ring input_;
  std::vector<int64_t> offsets_;
  std::vector<float> weights_;
};

/// Makes each plane when the next layer first needs it.
class Pipeline {
 public:
  explicit Pipeline(std::span<const NarrowLayer> layers) : stages_(layers.begin(), layers.end()) {}

  void run(Interval samples, const LayerData& data, SpareMemory& spare) {
    int64_t size = 0;
    for (const Stage& stage : stages_) size = checked_add(size, stage.input().size());
    SpareMemory::Block block = spare.take(checked_multiply(size, sizeof(float)));
    auto* next = reinterpret_cast<float*>(block.data.get());
    for (Stage& stage : stages_) stage.input().place_at(std::exchange(next, next + stage.input().size()));
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      releases_ = block.size >= least_released && sample + 1 == samples.end;
      run_sample(sample, data);
    }
    spare.keep(std::move(block));
  }

 private:
  void run_sample(int64_t sample, const LayerData& data) {
    const Convolution& first = stages_.front().shape();
    const Convolution& last = stages_.back().shape();
    x_ = data.x + sample * first.in_channels * first.in_places();
    arrived_.assign(stages_.size(), 0);
    const auto& [depth, height, width] = last.axes;
    for (int64_t z = 0; z < depth.out; ++z) {
      const int64_t place = (sample * last.out_channels * depth.out + z) * height.out * width.out;
      const float* residual = data.residual != nullptr ? data.residual + place : nullptr;
      compute(stages_.size() - 1, z, {{data.out + place, nullptr, residual}, width.out, last.out_places(), nullptr});
    }
  }

  void compute(size_t index, int64_t z, const Target& target) {
    const Ring& ring = stages_[index].input();
    for (int64_t& next = arrived_[index]; next < stages_[index].planes_needed(z); ++next) {
      index == 0 ? read_plane(next)
                 : compute(index - 1, next, {{ring.plane(next)}, ring.row_size(), ring.pitch(), &ring});
    }
    stages_[index].compute_plane(z, target);
    if (releases_ && z + 1 == stages_[index].shape().axes[0].out) ring.release();
  }

  void read_plane(int64_t z) const {
    const Convolution& shape = stages_[0].shape();
    const Ring& ring = stages_[0].input();
    const int64_t height = shape.axes[1].in;
    const int64_t width = shape.axes[2].in;
    parallel_for(height, thread_work / 32 / (ring.row_size() + 1), [&](int64_t begin, int64_t end) {
      for (int64_t y = begin; y < end; ++y) {
        float* row = ring.plane(z) + y * ring.row_size();
        for (int64_t channel = 0; channel < shape.in_channels; ++channel) {
          std::copy_n(x_ + channel * shape.in_places() + (z * height + y) * width, width, row + channel * ring.pitch());
        }
        ring.pad_row(row);
      }
    });
  }

  std::vector<Stage> stages_;
  /// How many planes of each stage's input have been made.
  std::vector<int64_t> arrived_;
  const float* x_ = nullptr;
  bool releases_ = false;
};

}  // namespace

void run_narrow(std::span<const NarrowLayer> layers, const LayerData& data, SpareMemory& spare) {
  const int64_t batch = layers[0].shape.batch;
  if (layers.back().shape.out_places() == 0) return;
  // Many samples share out the threads, and a few take them all in turn.
  parallel_for(batch, batch >= int64_t{4} * available_threads() ? 1 : batch, [&](int64_t begin, int64_t end) {
    Pipeline(layers).run({begin, end}, data, spare);
  });
}

}  // namespace serrate::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace serrate::kernels {

HWY_EXPORT(run_narrow);

bool is_narrow(const Convolution& shape) {
  const auto has_stride = [](const ConvolutionAxis& axis) { return axis.stride != 1; };
  // Many input channels come from a layer that leaves them last, and moving them must be worth it.
  const bool stays_first = shape.in_channels < 8 || (shape.taps() > 1 && shape.out_channels < 8);
  return !shape.is_transposed && shape.groups == 1 && shape.out_channels < 12 && stays_first &&
         std::none_of(shape.axes.begin(), shape.axes.end(), has_stride);
}

void convolve_narrow(std::span<const NarrowLayer> layers, const LayerData& data, SpareMemory& spare) {
  HWY_DYNAMIC_DISPATCH(run_narrow)(layers, data, spare);
  const Convolution& last = layers.back().shape;
  apply_curve(*layers.back().epilogue, data.out, last.batch * last.out_channels * last.out_places());
}

}  // namespace serrate::kernels
#endif
